// Endpoints as text, in the kernel's own spelling: "192.0.2.1:7471", "[2001:db8::1]:7471", or empty if unset.
#pragma once

#include <netinet/in.h>
#include <sys/socket.h>

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

namespace cmwatch {

using AddressText = std::array<char, 56>;

// These two return the end of the text, which is not terminated.
char* write_ipv4(std::uint32_t big_endian, AddressText& out);
char* write_ipv6(const in6_addr& address, AddressText& out);
void format_address(const sockaddr* address, AddressText& out);
// A GID as an address without a port: "192.0.2.1" or "[fe80::1]".
std::string format_gid(const std::array<std::uint8_t, 16>& gid);
std::string join_host_port(std::string_view host, std::string_view port);
std::string_view host_of(std::string_view endpoint);
std::string_view port_of(std::string_view endpoint);
bool is_wildcard(std::string_view endpoint);

}  // namespace cmwatch
