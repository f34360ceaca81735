// What an ordinary user may have of a host's facts.
#pragma once

#include "agent/model/fact.h"

namespace cmwatch {

// That user's own, and the state of the devices. What may have been theirs stays, without its owners and peers, so
// that a verdict from these can be vaguer than root's but never kinder.
std::vector<Fact> facts_seen_by(std::uint32_t uid, std::vector<Fact> facts);

}  // namespace cmwatch
