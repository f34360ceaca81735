// Puts what the judge makes of all hosts' facts into the report, as far as the filter selects it.
#pragma once

#include "agent/facts/place.h"
#include "agent/report/inquiry.h"

namespace cmwatch {

// After the report has its hosts and findings.
void add_verdicts(Facts facts, const AnalysisOptions& options, const Inquiry& inquiry, Report& report);

}  // namespace cmwatch
