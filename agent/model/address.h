// Where a peer is: an IP address, or what else its evidence calls it, such as "lid-12" or a host's name.
#pragma once

#include "probes/events/name.h"
#include "probes/events/socket_address.h"

namespace cmwatch {

class Address {
 public:
  Address() = default;
  // Without the endpoint's port. It reads what text() gives.
  static Address of(std::string_view endpoint);

  bool empty() const { return !is_ip() && label_.empty(); }
  bool is_ip() const { return (words_[0] | words_[1] | words_[2] | words_[3]) != 0; }
  bool is_link_local() const;
  // One host's, and not link-local.
  bool may_have_an_agent() const;
  const Name& label() const { return label_; }
  std::string text() const;
  std::size_t hash() const;
  auto operator<=>(const Address&) const = default;

 private:
  friend class Endpoint;
  using Words = std::array<std::uint32_t, 4>;

  explicit Address(const SocketAddress::Bytes& gid);
  SocketAddress::Bytes gid() const;

  Words words_{};  // in the host's byte order. IPv4 is mapped into IPv6, as in a GID
  Name label_;
};

struct AddressHash {
  std::size_t operator()(const Address& address) const { return address.hash(); }
};

// One end of a connection, with its port or without. It reads as its event spelt it.
class Endpoint {
 public:
  Endpoint() = default;
  Endpoint(const SocketAddress& address);
  Endpoint(std::string_view text);
  Endpoint(const std::string& text) : Endpoint(std::string_view(text)) {}
  Endpoint(const char* text) : Endpoint(std::string_view(text)) {}
  // The address alone for port 0.
  Endpoint(const Address& address, std::uint16_t port);

  bool empty() const { return ip_.empty() && label_.empty(); }
  Address host() const;
  std::uint16_t port() const;
  Endpoint without_port() const;
  // "192.0.2.1:7471" or "[2001:db8::1]"
  std::string text() const { return label_.empty() ? ip_.text() : label_.text(); }
  // "192.0.2.1" or "2001:db8::1"
  std::string host_text() const { return std::string(host_of(text())); }
  std::size_t hash() const { return ip_.hash() + label_.hash(); }
  bool operator==(const Endpoint&) const = default;

 private:
  SocketAddress ip_;
  Name label_;
};

}  // namespace cmwatch
