// Whether the job is moving, and what can be said of one that is not.
#pragma once

#include "agent/facts/place.h"
#include "agent/report/inquiry.h"

namespace cmwatch {

// The report has its faults and its conclusion.
void add_progress(const Placed& placed, const AnalysisOptions& options, const Inquiry& inquiry, Report& report);

}  // namespace cmwatch
