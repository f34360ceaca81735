// What the judge makes of facts. It points into them, so it lasts only until they change.
#pragma once

#include <set>

#include "agent/model/fact.h"
#include "agent/model/fault.h"

namespace cmwatch {

struct Verdict {
  FaultCause cause = FaultCause::unexplained;
  Certainty certainty = Certainty::suspected;
  FaultState state = FaultState::over;
  std::vector<Culprit> culprits{};
  std::vector<const Fact*> evidence{};  // in the order in which they were known
  std::vector<const Fact*> effects{};
  Name host{};  // where it was seen, if on one host
  Name device{};
  std::uint8_t port = 0;
  Address peer{};
  std::string target{};  // see Fault
  Nanos begin = kLatestTime;
  Nanos known = kLatestTime;
  Nanos end = -kLatestTime;     // unless it is active
  Nanos changes = kLatestTime;  // when the passing of time alone ends it
  std::string ending{};
  std::vector<std::string> reasons{};  // what the judge concluded from several facts
  std::set<std::string> candidates{};  // where the evidence fits several culprits alike
  std::string caveat{};                // what it had to assume
  std::vector<std::size_t> jobs{};     // whose work it ended, by their numbers in Placed
  bool is_harmless = false;            // its QPs failed only because their job was ending

  template <typename Visit>
  void for_each_fact(Visit visit) const {
    for (const Fact* fact : evidence) visit(*fact);
    for (const Fact* fact : effects) visit(*fact);
  }
};

}  // namespace cmwatch
