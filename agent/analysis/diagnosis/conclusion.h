// The one answer: what failed first, who the culprit is, what to drain, and how much was seen.
#pragma once

#include "agent/analysis/facts/topology.h"
#include "agent/analysis/observer.h"
#include "agent/model/report.h"

namespace cmwatch {

struct Inquiry {
  std::optional<std::pair<Nanos, Nanos>> job_ran{};  // where the scheduler says so
  std::optional<ScheduledJob> job{};
  bool skipped_input = false;
};

// `worst` is the verdict that does most harm, of those that the filter selects, or null.
Conclusion conclude(const Verdict* worst, std::span<const Fault> faults, Facts facts, const AnalysisOptions& options,
                    const Inquiry& inquiry);

}  // namespace cmwatch
