// Filters select among verdicts, and never change one.
#pragma once

#include "agent/analysis/observer.h"
#include "agent/model/verdict.h"

namespace cmwatch {

// Whether it hit, may have hit, or blames anything that the filter accepts.
bool is_selected(const Verdict& verdict, const AnalysisOptions& options);
bool is_selected(const Fact& fact, const AnalysisOptions& options);

}  // namespace cmwatch
