#include "agent/cli/offline_analysis.h"
#include "agent/cli/report_options.h"

namespace cmwatch {

int run_analyze(const AnalyzeArguments& arguments) {
  OfflineAnalysis analysis(options_from(arguments));
  analysis.read(arguments.paths);
  print_report(analysis.finish(), arguments);
  return kExitDone;
}

}  // namespace cmwatch
