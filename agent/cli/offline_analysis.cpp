#include "agent/cli/offline_analysis.h"

#include <fmt/core.h>

#include <algorithm>

#include "agent/cli/progress_line.h"
#include "agent/facts/stored_facts.h"
#include "agent/sources/saved/inputs.h"
#include "probes/common/files.h"

namespace cmwatch {

void OfflineAnalysis::read(const std::vector<std::string>& paths) {
  raise_descriptor_limit();  // a fleet's logs are all open at once
  ProgressLine progress;
  log_.on_progress = [&] {
    if (!progress.is_due()) return;
    const bool size_known = log_.bytes_in_all >= std::max<std::uint64_t>(log_.bytes_read, 1);
    const auto share = size_known ? fmt::format(" ({}%)", log_.bytes_read * 100 / log_.bytes_in_all) : "";
    progress.show(fmt::format("read {} MiB{}", log_.bytes_read >> 20, share));
  };
  log_.on_fact = [this](std::string_view line, const std::string& file) { add_fact(line, file); };
  try {
    const auto stream = open_inputs(paths, log_);
    for (auto saved = stream->next(); saved.event != nullptr; saved = stream->next()) {
      builder_.consume(saved.host, *saved.event);
    }
  } catch (const InputError& error) {
    throw UsageError(error.what());
  }
  log_.on_progress = {};
}

void OfflineAnalysis::add_fact(std::string_view line, const std::string& file) try {
  StoredLine stored = decode_fact(line);
  if (stored.fact) builder_.add(std::move(*stored.fact));
  // So that a host whose page is cut short counts as blind.
  for (Fact& fact : stored.header ? facts_of(*stored.header) : std::vector<Fact>()) builder_.add(std::move(fact));
  if (stored.is_of_unknown_kind) log_.warnings.add(file + ": skipped facts of a kind that a later cmwatch added");
} catch (const std::invalid_argument& error) {
  log_.warnings.add(file + ": skipped facts, because " + error.what());
}

Report OfflineAnalysis::finish(Inquiry inquiry) {
  const bool skipped = std::ranges::any_of(log_.warnings.list(), [](const std::string& warning) {
    return !warning.ends_with(" is empty") && !warning.starts_with("The clock of ");
  });
  inquiry.skipped_input = skipped || log_.unread.count() > 0;
  Report report = builder_.finish(inquiry);
  report.skipped_input = skipped;
  for (const auto& input : log_.inputs) report.inputs.push_back({input.path, input.format});
  report.unread_lines = log_.unread.count();
  report.unread_examples = log_.unread.examples();
  std::ranges::move(log_.warnings.list(), std::back_inserter(report.warnings));
  std::ranges::move(log_.notes.list(), std::back_inserter(report.notes));
  return report;
}

}  // namespace cmwatch
