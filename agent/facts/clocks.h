// Puts all hosts on one clock, by the moments at which both ends of their connections were made.
#pragma once

#include "agent/facts/place.h"

namespace cmwatch {

// How far each host that shares a connection is ahead of most of its peers. It is 0 where they agree.
std::map<Name, Nanos> clock_offsets(const Placed& placed);

}  // namespace cmwatch
