#include "agent/model/address.h"

#include <arpa/inet.h>
#include <endian.h>

#include <bit>

#include "probes/events/address.h"

namespace cmwatch {

Address Address::of(std::string_view endpoint) {
  const std::string_view host = host_of(endpoint);
  Address address;
  AddressText text{};
  host.copy(text.data(), text.size() - 1);
  if (in_addr v4{}; ::inet_pton(AF_INET, text.data(), &v4) == 1) {
    if (v4.s_addr != 0) address.words_[1] = 0xffff'0000'0000 | ntohl(v4.s_addr);
  } else if (Words v6{}; ::inet_pton(AF_INET6, text.data(), v6.data()) == 1) {
    address.words_ = {be64toh(v6[0]), be64toh(v6[1])};
  } else {
    address.label_ = host;
  }
  return address;
}

bool Address::is_link_local() const { return words_[0] >> 54U == 0xfe80U >> 6U; }

bool Address::may_have_an_agent() const {
  const bool is_ipv4 = words_[0] == 0 && words_[1] >> 32U == 0xffff;
  if (is_ipv4) return (words_[1] >> 16U & 0xffffU) != 0xa9fe && (words_[1] >> 24U & 0xffU) < 224;
  return is_ip() && !is_link_local() && words_[0] >> 56U != 0xff;
}

std::string Address::text() const {
  if (!is_ip()) return label_.text();
  const Words big_endian{htobe64(words_[0]), htobe64(words_[1])};
  return std::string(host_of(format_gid(std::bit_cast<std::array<std::uint8_t, 16>>(big_endian))));
}

std::string Address::with_port(std::uint16_t port) const {
  const std::string host = text();
  if (port != 0) return join_host_port(host.empty() ? "0.0.0.0" : host, std::to_string(port));
  return host.find(':') == std::string::npos ? host : "[" + host + "]";
}

}  // namespace cmwatch
