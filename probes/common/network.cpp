#include "probes/common/network.h"

#include <arpa/inet.h>

#include <algorithm>
#include <charconv>

namespace cmwatch {

std::optional<Network> Network::parse(const std::string& text) {
  const auto slash = text.find('/');
  const std::string address = text.substr(0, slash);
  const bool ipv6 = address.find(':') != std::string::npos;
  const unsigned width = ipv6 ? 128 : 32;
  Network network{.family = ipv6 ? AF_INET6 : AF_INET, .prefix = width};
  if (address.find('\0') != std::string::npos) return std::nullopt;
  if (inet_pton(network.family, address.c_str(), network.bytes.data()) != 1) return std::nullopt;
  if (slash == std::string::npos) return network;
  const char* const last = text.data() + text.size();
  const auto [end, error] = std::from_chars(text.data() + slash + 1, last, network.prefix);
  return error == std::errc{} && end == last && network.prefix <= width ? std::optional(network) : std::nullopt;
}

bool Network::contains(const sockaddr& address) const {
  int its_family = address.sa_family;
  const std::uint8_t* its_bytes = nullptr;
  if (its_family == AF_INET6) {
    const in6_addr& ipv6 = reinterpret_cast<const sockaddr_in6&>(address).sin6_addr;
    if (IN6_IS_ADDR_V4MAPPED(&ipv6)) its_family = AF_INET;
    its_bytes = its_family == AF_INET ? &ipv6.s6_addr[12] : ipv6.s6_addr;
  } else {
    its_bytes = reinterpret_cast<const std::uint8_t*>(&reinterpret_cast<const sockaddr_in&>(address).sin_addr);
  }
  Network its{.family = its_family};
  if (its_family == family) std::copy_n(its_bytes, family == AF_INET ? 4 : 16, its.bytes.begin());
  return contains(its);
}

bool Network::contains(const Network& address) const {
  if (address.family != family) return false;
  for (unsigned bit = 0; bit < prefix; ++bit) {
    if (((address.bytes[bit / 8] ^ bytes[bit / 8]) & (0x80U >> (bit % 8))) != 0) return false;
  }
  return true;
}

}  // namespace cmwatch
