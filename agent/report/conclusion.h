// The one answer: what failed first, who the culprit is, what to drain, and how much was seen.
#pragma once

#include "agent/report/host_records.h"

namespace cmwatch {

// `selected` are the verdicts that the filter selects, as `faults` has them: the worst first.
Conclusion conclude(const Placed& placed, std::span<const Verdict* const> selected, std::span<const Fault> faults,
                    const Proof& proof, const AnalysisOptions& options, const Inquiry& inquiry);
// Adds to the report's conclusion whether the job is moving, and what can be said of one that is not. The report has
// its faults.
void add_progress(const Placed& placed, const AnalysisOptions& options, const Inquiry& inquiry, Report& report);

}  // namespace cmwatch
