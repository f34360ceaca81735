#include "probes/events/address.h"

#include <arpa/inet.h>

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <cstring>

namespace cmwatch {

// inet_ntop goes through sprintf, which costs more than a tracepoint.
char* write_ipv4(std::uint32_t big_endian, AddressText& out) {
  char* at = out.data();
  for (int shift = 24; shift >= 0; shift -= 8) {
    at = std::to_chars(at, at + 3, (ntohl(big_endian) >> shift) & 0xffU).ptr;
    if (shift != 0) *at++ = '.';
  }
  return at;
}

void format_address(const sockaddr* address, AddressText& out) {
  char* at = out.data();
  char* const end = out.data() + out.size() - 1;
  *at = '\0';
  std::uint16_t port = 0;
  if (address->sa_family == AF_INET) {
    const auto* v4 = reinterpret_cast<const sockaddr_in*>(address);
    port = ntohs(v4->sin_port);
    if (v4->sin_addr.s_addr == 0 && port == 0) return;
    at = write_ipv4(v4->sin_addr.s_addr, out);
  } else if (address->sa_family == AF_INET6) {
    const auto* v6 = reinterpret_cast<const sockaddr_in6*>(address);
    port = ntohs(v6->sin6_port);
    if (IN6_IS_ADDR_UNSPECIFIED(&v6->sin6_addr) && port == 0) return;
    *at++ = '[';
    inet_ntop(AF_INET6, &v6->sin6_addr, at, INET6_ADDRSTRLEN);
    at += std::strlen(at);
    *at++ = ']';
  } else {
    return;
  }
  *at++ = ':';
  *std::to_chars(at, end, port).ptr = '\0';
}

std::string format_address_bytes(std::string_view bytes) {
  if (bytes.empty()) return {};
  sockaddr_in6 storage{};  // the longest that is spelled
  std::memcpy(&storage, bytes.data(), std::min(bytes.size(), sizeof storage));
  AddressText text;
  format_address(reinterpret_cast<const sockaddr*>(&storage), text);
  return text.data();
}

std::string format_gid(const std::array<std::uint8_t, 16>& gid) {
  in6_addr address{};
  std::memcpy(&address, gid.data(), gid.size());
  AddressText text{};
  if (IN6_IS_ADDR_V4MAPPED(&address)) return {text.data(), write_ipv4(address.s6_addr32[3], text)};
  return std::string("[") + inet_ntop(AF_INET6, &address, text.data(), text.size()) + "]";
}

std::string join_host_port(std::string_view host, std::string_view port) {
  const bool v6 = host.find(':') != std::string_view::npos;
  return std::string(v6 ? "[" : "").append(host).append(v6 ? "]:" : ":").append(port);
}

std::string_view host_of(std::string_view endpoint) {
  if (endpoint.starts_with('[')) return endpoint.substr(1, endpoint.find(']') - 1);
  return endpoint.substr(0, endpoint.rfind(':'));
}

std::string_view port_of(std::string_view endpoint) {
  const auto colon = endpoint.rfind(':');
  return colon == std::string_view::npos || endpoint.ends_with(']') ? std::string_view{} : endpoint.substr(colon + 1);
}

bool is_wildcard(std::string_view endpoint) {
  const auto host = host_of(endpoint);
  return host == "0.0.0.0" || host == "::";
}

}  // namespace cmwatch
