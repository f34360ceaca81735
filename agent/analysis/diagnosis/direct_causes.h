// The causes that a fact shows by itself: one row's facts become episodes, and each episode a verdict.
#pragma once

#include "agent/analysis/diagnosis/casework.h"

namespace cmwatch {

// For the rows of one cause that stand together. A device's verdict also takes what it explains on its host.
void find_direct_cause(Casework& work, std::span<const rules::Row> rows);
// Before a link's single outages are weighed.
void find_flapping(Casework& work);
// Whether the verdict on a device can have brought about a failure that crossed `device` of that host.
bool device_fault_fits(const Casework& work, const Verdict& verdict, const Fact& fact, const Name& device, Nanos skew);
// A fault that an agent's log tells of, unless the facts of its host tell it too.
void find_retold_causes(Casework& work);

}  // namespace cmwatch
