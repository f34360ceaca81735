// A verdict in words.
#pragma once

#include "agent/analysis/observer.h"
#include "agent/model/verdict.h"

namespace cmwatch {

// Its id is the one that the host of its first evidence gave it, or else that fact's own.
Fault fault_of(const Verdict& verdict);
// Filters select among verdicts: whether it hit, or blames, anything that the filter accepts.
bool is_selected(const Verdict& verdict, const AnalysisOptions& options);
bool is_selected(const Fact& fact, const AnalysisOptions& options);

}  // namespace cmwatch
