#include "probes/events/socket_address.h"

#include <arpa/inet.h>

#include <bit>
#include <cstring>

#include "probes/events/text.h"

namespace cmwatch {

// Events repeat the addresses of those just before them, so both directions remember their latest results.
SocketAddress::SocketAddress(std::string_view text) {
  if (text.empty()) return;
  thread_local std::array<SocketAddress, 2> latest;
  for (const SocketAddress& known : latest) {
    if (known != text) continue;
    *this = known;
    return;
  }
  if ((*this = of_ip(text)).empty()) *this = of_label(text);
  latest = {*this, latest[0]};
}

SocketAddress SocketAddress::of_ip(std::string_view text) {
  AddressText host{};
  host_of(text).copy(host.data(), host.size() - 1);
  const auto port = leading_number<std::uint16_t>(port_of(text));
  SocketAddress address;
  address.port_ = port.value_or(0);
  address.form_ = (text.starts_with('[') ? kIpv6 : kIpv4) | (port ? kHasPort : 0);
  const bool is_ip = ::inet_pton(text.starts_with('[') ? AF_INET6 : AF_INET, host.data(), address.words_.data()) == 1;
  return is_ip && address == text ? address : SocketAddress();
}

SocketAddress SocketAddress::of_sockaddr(std::string_view bytes) {
  sockaddr_in6 given{};
  constexpr std::size_t kUpToScope = offsetof(sockaddr_in6, sin6_scope_id);
  if (bytes.size() >= kUpToScope) {
    std::memcpy(&given, bytes.data(), kUpToScope);
  } else {
    bytes.copy(reinterpret_cast<char*>(&given), sizeof given);
  }
  SocketAddress address;
  if (given.sin6_family == AF_INET) {
    address.words_[0] = given.sin6_flowinfo;  // where sockaddr_in has its address
  } else if (given.sin6_family == AF_INET6) {
    address.words_ = std::bit_cast<Words>(given.sin6_addr);
  } else {
    return {};
  }
  address.port_ = ntohs(given.sin6_port);
  if (address.port_ != 0 || address.words_ != Words{})
    address.form_ = (given.sin6_family == AF_INET ? kIpv4 : kIpv6) | kHasPort;
  return address;
}

SocketAddress SocketAddress::of_gid(const Bytes& gid) {
  SocketAddress address;
  const auto words = std::bit_cast<Words>(gid);
  const bool is_ipv4 = words[0] == 0 && words[1] == 0 && words[2] == htonl(0xffff);
  address.words_ = is_ipv4 ? Words{words[3]} : words;
  address.form_ = is_ipv4 ? kIpv4 : kIpv6;
  return address;
}

SocketAddress SocketAddress::of_label(TextId label) {
  SocketAddress address;
  address.words_[0] = std::bit_cast<std::uint32_t>(label);
  address.form_ = label.empty() ? 0 : kLabel;
  return address;
}

SocketAddress SocketAddress::wildcard(bool is_ipv6, std::uint16_t port) {
  SocketAddress address;
  address.port_ = port;
  address.form_ = (is_ipv6 ? kIpv6 : kIpv4) | kHasPort;
  return address;
}

std::uint16_t SocketAddress::port_in_label() const {
  return leading_number<std::uint16_t>(port_of(label())).value_or(0);
}

SocketAddress SocketAddress::without_port() const {
  if (!is_ip()) return of_label(host_of(label()));
  SocketAddress host = *this;
  host.port_ = 0;
  host.form_ &= ~kHasPort;
  return host;
}

SocketAddress SocketAddress::with_port(std::uint16_t port) const {
  SocketAddress address = *this;
  address.port_ = port;
  address.form_ |= kHasPort;
  return address;
}

SocketAddress::Bytes SocketAddress::gid() const {
  return std::bit_cast<Bytes>((form_ & kIpv4) != 0 ? Words{0, 0, htonl(0xffff), words_[0]} : words_);
}

TextId SocketAddress::label() const { return form_ == kLabel ? std::bit_cast<TextId>(words_[0]) : TextId(); }

std::string_view SocketAddress::spell(AddressText& room) const {
  if (!is_ip()) return label();
  struct Spelled {
    SocketAddress address;
    std::uint32_t size = 0;
    AddressText text{};
  };
  thread_local std::array<Spelled, 16> latest;
  Spelled& known = latest[(words_[0] + words_[3] + port_) * 0x9e3779b9U >> 28U];
  if (std::memcmp(&known.address, this, sizeof *this) != 0) {
    char* at = (form_ & kIpv4) != 0 ? write_ipv4(words_[0], known.text)
                                    : write_ipv6(std::bit_cast<in6_addr>(words_), known.text);
    if ((form_ & kHasPort) != 0) {
      *at++ = ':';
      at = std::to_chars(at, at + 5, port_).ptr;
    }
    *at = '\0';
    known.address = *this;
    known.size = static_cast<std::uint32_t>(at - known.text.data());
  }
  room = known.text;
  return {room.data(), known.size};
}

std::string SocketAddress::text() const {
  AddressText room;
  return std::string(spell(room));
}

std::uint64_t SocketAddress::hash() const {
  constexpr std::uint64_t kOdd = 0x9e3779b97f4a7c15;
  const auto halves = std::bit_cast<std::array<std::uint64_t, 2>>(words_);
  return std::rotl((std::rotl(halves[0] * kOdd, 32) ^ halves[1]) * kOdd, 32) * kOdd + port_;
}

}  // namespace cmwatch
