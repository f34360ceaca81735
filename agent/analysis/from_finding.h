// The fact that a finding states.
#pragma once

#include "agent/model/fact.h"

namespace cmwatch {

// Nothing if it has no bearing on any verdict.
std::optional<Fact> fact_from(const Finding& finding);

}  // namespace cmwatch
