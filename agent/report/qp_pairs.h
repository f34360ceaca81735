// The QPs that failed, summed up by the two ports that they joined.
#pragma once

#include "agent/analysis/observer.h"
#include "agent/facts/place.h"
#include "agent/model/report.h"

namespace cmwatch {

// Those with the most failures first.
std::vector<JoinedQps> failed_qp_pairs(const Placed& placed, const AnalysisOptions& options);

}  // namespace cmwatch
