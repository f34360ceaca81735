// One end of a connection in an event: an IP address with its port or without, or else what the evidence calls it,
// such as "lid-12" or a host's name. Made from text, it gives the same text back.
#pragma once

#include "probes/events/address.h"
#include "probes/events/text_id.h"

namespace cmwatch {

class SocketAddress {
 public:
  using Bytes = std::array<std::uint8_t, 16>;

  SocketAddress() = default;
  SocketAddress(std::string_view text);
  SocketAddress(const std::string& text) : SocketAddress(std::string_view(text)) {}
  SocketAddress(const char* text) : SocketAddress(std::string_view(text)) {}
  // From a kernel's record, where it may be short or unaligned. Empty if it has neither an address nor a port.
  static SocketAddress of_sockaddr(std::string_view bytes);
  // Empty unless it would give the same text back.
  static SocketAddress of_ip(std::string_view text);
  static SocketAddress of_gid(const Bytes& gid);
  static SocketAddress of_label(TextId label);
  static SocketAddress wildcard(bool is_ipv6, std::uint16_t port);

  bool empty() const { return form_ == 0; }
  bool is_ip() const { return (form_ & (kIpv4 | kIpv6)) != 0; }
  bool is_wildcard() const { return is_ip() && words_ == Words{}; }
  std::uint16_t port() const { return form_ == kLabel ? port_in_label() : port_; }
  SocketAddress without_port() const;
  // These two are for an IP address.
  SocketAddress with_port(std::uint16_t port) const;
  Bytes gid() const;
  TextId label() const;
  // The result ends in a zero byte.
  std::string_view spell(AddressText& room) const;
  std::string text() const;
  std::uint64_t hash() const;
  bool operator==(const SocketAddress&) const = default;
  template <std::convertible_to<std::string_view> Other>
  bool operator==(const Other& text) const {
    AddressText room;
    return spell(room) == text;
  }

 private:
  using Words = std::array<std::uint32_t, 4>;
  enum Form : std::uint8_t { kIpv4 = 1, kIpv6 = 2, kLabel = 4, kHasPort = 8 };

  std::uint16_t port_in_label() const;

  Words words_{};  // in the network's byte order; IPv4 and a label have only the first
  std::uint16_t port_ = 0;
  std::uint16_t form_ = 0;
};

}  // namespace cmwatch

template <>
struct std::hash<cmwatch::SocketAddress> {
  std::size_t operator()(const cmwatch::SocketAddress& address) const noexcept { return address.hash(); }
};
