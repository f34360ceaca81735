#include "probes/events/address.h"

#include <arpa/inet.h>

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <cstring>
#include <tuple>

namespace cmwatch {

// As inet_ntop spells it, in brackets: the first of the longest runs of zeros, if longer than one, becomes "::".
char* write_ipv6(const in6_addr& address, AddressText& out) {
  constexpr int kWords = 8;
  char* at = out.data();
  *at++ = '[';
  if (address.s6_addr32[0] == 0 && address.s6_addr32[1] == 0) {  // it may end in an IPv4 address
    at += std::strlen(inet_ntop(AF_INET6, &address, at, INET6_ADDRSTRLEN));
  } else {
    int gap_end = 0;
    int gap_size = 1;
    for (int word = 0, zeros = 0; word < kWords; ++word) {
      zeros = address.s6_addr16[word] == 0 ? zeros + 1 : 0;
      if (zeros > gap_size) std::tie(gap_end, gap_size) = std::pair(word + 1, zeros);
    }
    for (int word = 0; word < kWords; ++word) {
      const bool is_in_gap = word >= gap_end - gap_size && word < gap_end;
      if (is_in_gap ? word == gap_end - gap_size : word > 0) *at++ = ':';
      if (!is_in_gap) at = std::to_chars(at, at + 4, ntohs(address.s6_addr16[word]), 16).ptr;
    }
    if (gap_end == kWords) *at++ = ':';
  }
  *at++ = ']';
  return at;
}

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
    at = write_ipv6(v6->sin6_addr, out);
  } else {
    return;
  }
  *at++ = ':';
  *std::to_chars(at, end, port).ptr = '\0';
}

std::string format_gid(const std::array<std::uint8_t, 16>& gid) {
  in6_addr address{};
  std::memcpy(&address, gid.data(), gid.size());
  AddressText text{};
  return {text.data(),
          IN6_IS_ADDR_V4MAPPED(&address) ? write_ipv4(address.s6_addr32[3], text) : write_ipv6(address, text)};
}

std::string join_host_port(std::string_view host, std::string_view port) {
  const bool v6 = host.find(':') != std::string_view::npos;
  return std::string(v6 ? "[" : "").append(host).append(v6 ? "]:" : ":").append(port);
}

std::string_view host_of(std::string_view endpoint) {
  if (endpoint.starts_with('[')) return endpoint.substr(1, endpoint.find(']') - 1);
  const auto* colon = endpoint.empty() ? nullptr : ::memrchr(endpoint.data(), ':', endpoint.size());
  return colon != nullptr ? std::string_view(endpoint.data(), static_cast<const char*>(colon)) : endpoint;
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
