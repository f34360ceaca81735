// What the context among the facts says of one host: when it was watched, and whether it was up.
#pragma once

#include <optional>
#include <set>
#include <vector>

#include "agent/model/fact.h"

namespace cmwatch {

// Or an address that no known host has, which has no name.
struct Host {
  Name name{};
  Address address{};
  std::size_t index = 0;
  std::set<Name> devices{};
  std::vector<const Fact*> context{};  // of the kinds watched, unwatched and booted
  std::vector<Nanos> spoke{};          // the times of its other facts, in order
  Nanos last_boot = -kLatestTime;
  std::optional<Nanos> first_connected{};
  bool is_absent = false;       // its agent was asked in vain
  bool is_unreachable = false;  // and not even its kernel answered
  bool is_lost_by_scheduler = false;
  bool has_checked_clock = false;
  bool has_unlisted_qps = false;

  bool is_placed() const { return address.empty(); }
  std::string text() const { return !is_placed() ? address.text() : name.empty() ? "this host" : name.text(); }
  void add(const Fact& fact);
  // Whether it had the bits `wanted` of sight, with no gap, from `from` to `until`.
  bool saw(int wanted, Nanos from, Nanos until) const;
  // Whether it is known to have run at `time`, or at all if that is 0.
  bool was_up(Nanos time) const;
  // The boot that ended an outage which went on at `time` and began after `up_at`, or null.
  const Fact* boot_after(Nanos up_at, Nanos time) const;
  bool may_have_gone_down_after(Nanos time) const { return is_lost_by_scheduler || last_boot > time; }
  // Whether its agent's facts stop shortly before `time`, or it cannot be reached now. That is no proof.
  bool fell_silent(Nanos time) const;
  // The last that is known of a clock that is not the calendar's.
  std::optional<Nanos> latest(std::uint16_t boot) const;

 private:
  Nanos last_sign_before(Nanos time) const;
};

}  // namespace cmwatch
