// The filters and formats that `analyze` and `explain` share. Each function throws UsageError.
#pragma once

#include "agent/analysis/observer.h"
#include "agent/cli/commands.h"
#include "agent/model/report.h"

namespace cmwatch {

// Nothing if `text` is empty.
std::optional<Nanos> parse_limit(std::string_view option, const std::string& text);
AnalysisOptions options_from(const AnalyzeArguments& arguments);
void print_report(Report report, const AnalyzeArguments& arguments);

}  // namespace cmwatch
