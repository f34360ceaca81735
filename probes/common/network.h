// A range of IP addresses.
#pragma once

#include <sys/socket.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string>

namespace cmwatch {

struct Network {
  int family = AF_INET;
  std::array<std::uint8_t, 16> bytes{};
  unsigned prefix = 0;

  // "10.0.0.0/8", "2001:db8::/32", or one address.
  static std::optional<Network> parse(const std::string& text);
  // An IPv4 address that is mapped into IPv6 counts as IPv4.
  bool contains(const sockaddr& address) const;
  bool contains(const Network& address) const;
};

}  // namespace cmwatch
