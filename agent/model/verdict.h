// What the judge makes of facts. It points into them, so it lasts only until they change.
#pragma once

#include "agent/model/fact.h"
#include "agent/model/fault.h"

namespace cmwatch {

// A host, one of its ports, or one of its processes. What is unknown or not meant is empty.
struct Entity {
  Name host{};
  Name device{};
  Address address{};
  Owner process{};
  bool lasts = true;
  bool was_down = false;  // the whole host, as its boot or its silence shows

  auto operator<=>(const Entity&) const = default;
};

struct Verdict {
  FaultCause cause = FaultCause::unexplained;
  Certainty certainty = Certainty::observed;
  FaultState state = FaultState::active;
  std::vector<Entity> culprits{};
  std::vector<const Fact*> evidence{};  // in the order in which they were known
  std::vector<const Fact*> effects{};
  Name host{};  // where it was seen, if on one host
  Name device{};
  std::uint8_t port = 0;
  Address peer{};
  std::string target{};  // see Fault
  Nanos begin = 0;
  Nanos known = 0;
  Nanos end = 0;                // unless it is active
  Nanos changes = kLatestTime;  // when the passing of time alone ends it
  std::string ending{};
  std::vector<std::string> reasons{};  // what the judge concluded from several facts

  template <typename Visit>
  void for_each_fact(Visit visit) const {
    for (const Fact* fact : evidence) visit(*fact);
    for (const Fact* fact : effects) visit(*fact);
  }
};

}  // namespace cmwatch
