// What the context among the facts says: whose each address is, and who could see what, when.
#pragma once

#include <map>
#include <set>
#include <span>

#include "agent/model/verdict.h"

namespace cmwatch {

using Facts = std::span<const Fact* const>;

class Topology {
 public:
  Topology() = default;
  explicit Topology(Facts facts);

  void add(const Name& host, const Name& device, const Address& address);
  // With its host and device, as far as they are known. An address that two hosts have is neither's.
  Entity locate(const Address& address) const;
  // A fact that names no device is then about this one.
  bool has_one_device(const Name& host) const;

 private:
  std::map<Address, Entity> places_;
  std::map<Name, std::set<Name>> devices_;
};

class Sight {
 public:
  Sight() = default;
  explicit Sight(Facts facts);

  // Whether the host had the bits `wanted` of sight, with no gap, from `from` to `until`.
  bool saw(const Name& host, int wanted, Nanos from, Nanos until) const;
  // When it booted, if that was between the two times.
  std::optional<Nanos> boot(const Name& host, Nanos from, Nanos until) const;
  // How the host last connected a QP to that address before `time`, or null.
  const Fact* setup(const Name& host, const Address& peer, Nanos time) const;
  // Its agent was asked, and not even its kernel answered.
  bool is_unreachable(const Name& host) const { return unreachable_.contains(host); }
  // The last that is known of a clock that is not the calendar's.
  std::optional<Nanos> latest(const Name& host, std::uint16_t boot) const;

 private:
  std::multimap<Name, const Fact*> watches_;
  std::multimap<Name, Nanos> boots_;
  std::set<Name> unreachable_;
  std::multimap<std::pair<Name, Address>, const Fact*> setups_;
  std::map<std::pair<Name, std::uint16_t>, Nanos> latest_;
};

}  // namespace cmwatch
