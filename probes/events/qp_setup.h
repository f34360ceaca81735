// How a QP was connected. A recording has it as text: "1024 - -" or "4096 3 v2 14/7 devx".
#pragma once

#include "probes/events/names.h"
#include "probes/events/text.h"

namespace cmwatch {

struct QpSetup {
  std::uint16_t mtu = 0;  // in bytes; 0: unknown
  std::optional<std::uint8_t> gid_index{};
  std::optional<GidType> gid_type{};
  bool devx = false;
  // Both or neither, from an RC QP's move to RTS. One try lasts 4.096 us << ack_timeout, and for ever if that is 0.
  std::optional<std::uint8_t> ack_timeout{};
  std::optional<std::uint8_t> retry_count{};

  std::string text() const {
    return std::to_string(mtu)
        .append(" ")
        .append(gid_index ? std::to_string(*gid_index) : "-")
        .append(" ")
        .append(gid_type ? name(*gid_type) : "-")
        .append(ack_timeout && retry_count ? " " + std::to_string(*ack_timeout) + "/" + std::to_string(*retry_count)
                                           : "")
        .append(devx ? " devx" : "");
  }

  static QpSetup in(std::string_view text) {
    return {leading_number<std::uint16_t>(take_until(text, ' ')).value_or(0),
            leading_number<std::uint8_t>(take_until(text, ' ')),
            from_name<GidType>(take_until(text, ' ')),
            text.ends_with("devx"),
            leading_number<std::uint8_t>(take_until(text, '/')),
            leading_number<std::uint8_t>(text)};
  }
  bool operator==(const QpSetup&) const = default;
};

// A PSN has 24 bits.
inline std::uint32_t psn_distance(std::uint32_t from, std::uint32_t to) { return (to - from) & 0xffffffU; }

}  // namespace cmwatch
