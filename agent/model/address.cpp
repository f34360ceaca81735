#include "agent/model/address.h"

#include <arpa/inet.h>

#include <bit>

#include "probes/events/text.h"

namespace cmwatch {

Address::Address(const SocketAddress::Bytes& gid) : words_(std::bit_cast<Words>(gid)) {
  for (std::uint32_t& word : words_) word = ntohl(word);
  if (words_ == Words{0, 0, 0xffff, 0}) words_ = {};
}

SocketAddress::Bytes Address::gid() const {
  return std::bit_cast<SocketAddress::Bytes>(
      Words{htonl(words_[0]), htonl(words_[1]), htonl(words_[2]), htonl(words_[3])});
}

Address Address::of(std::string_view endpoint) {
  // As text() spells it, an IPv6 address has no brackets.
  const bool is_bare_ipv6 = !endpoint.starts_with('[') && endpoint.find(':') != endpoint.rfind(':');
  const std::string_view host = is_bare_ipv6 ? endpoint : host_of(endpoint);
  AddressText text{};
  host.copy(text.data(), text.size() - 1);
  SocketAddress::Bytes gid{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};
  if (::inet_pton(AF_INET, text.data(), &gid[12]) == 1 || ::inet_pton(AF_INET6, text.data(), gid.data()) == 1)
    return Address(gid);
  Address address;
  address.label_ = host;
  return address;
}

bool Address::is_link_local() const { return words_[0] >> 22U == 0xfe80U >> 6U; }

bool Address::may_have_an_agent() const {
  const bool is_ipv4 = words_[0] == 0 && words_[1] == 0 && words_[2] == 0xffff;
  if (is_ipv4) return words_[3] >> 16U != 0xa9fe && words_[3] >> 24U < 224;
  return is_ip() && !is_link_local() && words_[0] >> 24U != 0xff;
}

std::string Address::text() const { return is_ip() ? std::string(host_of(format_gid(gid()))) : label_.text(); }

std::size_t Address::hash() const {
  constexpr std::uint64_t kOdd = 0x9e3779b97f4a7c15;
  const auto half = [&](std::size_t first) { return std::uint64_t{words_[first]} << 32U | words_[first + 1]; };
  return ((half(0) * kOdd + half(2)) * kOdd + label_.hash()) * kOdd;
}

Endpoint::Endpoint(const SocketAddress& address) {
  constexpr std::size_t kLongestLabel = 64;
  if (address.is_ip()) {
    ip_ = address;
  } else if (!address.empty()) {
    label_ = Name(address.label(), kLongestLabel);
  }
}

Endpoint::Endpoint(std::string_view text) : ip_(SocketAddress::of_ip(text)) {
  if (ip_.empty()) label_ = text;
}

Endpoint::Endpoint(const Address& address, std::uint16_t port) {
  if (const std::string& label = address.label().text(); !label.empty()) {
    label_ = port != 0              ? Name(join_host_port(label, std::to_string(port)))
             : contains(label, ":") ? Name("[" + label + "]")
                                    : address.label();
  } else if (address.is_ip()) {
    ip_ = port != 0 ? SocketAddress::of_gid(address.gid()).with_port(port) : SocketAddress::of_gid(address.gid());
  } else if (port != 0) {
    ip_ = SocketAddress::wildcard(false, port);
  }
}

Address Endpoint::host() const {
  return ip_.is_ip() ? Address(ip_.gid()) : label_.empty() ? Address() : Address::of(label_);
}

std::uint16_t Endpoint::port() const {
  return label_.empty() ? ip_.port() : leading_number<std::uint16_t>(port_of(label_)).value_or(0);
}

Endpoint Endpoint::without_port() const { return ip_.is_ip() ? Endpoint(ip_.without_port()) : Endpoint(host(), 0); }

}  // namespace cmwatch
