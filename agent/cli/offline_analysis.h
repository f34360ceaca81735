// From paths and stored facts to a report.
#pragma once

#include "agent/report/report_builder.h"
#include "agent/sources/saved/event_stream.h"

namespace cmwatch {

class OfflineAnalysis {
 public:
  explicit OfflineAnalysis(AnalysisOptions options) : builder_(std::move(options)) {}

  // Throws UsageError if an input is unreadable or of no known format.
  void read(const std::vector<std::string>& paths);
  ReportBuilder& builder() { return builder_; }
  ReadLog& log() { return log_; }
  Report finish(Inquiry inquiry = {});

 private:
  void add_fact(std::string_view line, const std::string& file);

  ReadLog log_;
  ReportBuilder builder_;
};

}  // namespace cmwatch
