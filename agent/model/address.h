// Where a peer is: an IP address, or what else its evidence calls it, such as "lid-12" or a host's name.
#pragma once

#include <array>
#include <cstdint>

#include "probes/events/name.h"

namespace cmwatch {

class Address {
 public:
  Address() = default;
  // Without the endpoint's port.
  static Address of(std::string_view endpoint);

  bool empty() const { return !is_ip() && label_.empty(); }
  bool is_ip() const { return words_ != Words{}; }
  bool is_link_local() const;
  // One host's, and not link-local.
  bool may_have_an_agent() const;
  const Name& label() const { return label_; }
  std::string text() const;
  // "192.0.2.1:7471"; the address alone for port 0.
  std::string with_port(std::uint16_t port) const;
  std::size_t hash() const { return (words_[0] * 0x9e3779b97f4a7c15 + words_[1]) * 0x9e3779b97f4a7c15 + label_.hash(); }
  auto operator<=>(const Address&) const = default;

 private:
  using Words = std::array<std::uint64_t, 2>;

  Words words_{};  // IPv4 is mapped into IPv6, as in a GID
  Name label_;
};

struct AddressHash {
  std::size_t operator()(const Address& address) const { return address.hash(); }
};

}  // namespace cmwatch
