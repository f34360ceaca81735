#include "agent/cli/report_options.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <ctime>

#include "agent/cli/subject_filter.h"
#include "agent/sources/logs/log_time.h"
#include "exporters/prometheus_text.h"
#include "exporters/report/render.h"
#include "exporters/report/summary.h"
#include "probes/common/files.h"
#include "probes/events/text.h"
#include "probes/events/time_text.h"

namespace cmwatch {
namespace {

struct Filter {
  explicit Filter(const AnalyzeArguments& arguments)
      : given_since(parse_limit("--since", arguments.since)),
        given_until(parse_limit("--until", arguments.until)),
        since(given_since.value_or(arguments.implied_since)),
        until(given_until.value_or(arguments.implied_until)),
        subjects(arguments.peer, arguments.device, arguments.pid, arguments.job, arguments.job_names) {
    if (given_since && given_until && since > until) throw UsageError("--since is later than --until");
  }

  bool is_set() const { return given_since || given_until || since != 0 || subjects.is_set(); }

  bool operator()(const Subject& subject, Nanos time) const {
    // A period that nobody gave does not apply to a log without dates.
    return time >= (is_calendar_time(time) ? since : given_since.value_or(0)) && time <= until && subjects(subject);
  }

  // A date cannot be compared with a time since boot, and an empty report would look like good news.
  void check_clocks(const Report& report) const {
    for (const auto& host : report.hosts) {
      const bool dated = is_calendar_time(host.end);
      const auto differs = [&](std::optional<Nanos> limit) { return limit && is_calendar_time(*limit) != dated; };
      if (!differs(given_since) && !differs(given_until)) continue;
      throw UsageError(fmt::format("{} has {}; give --since and --until in that form",
                                   host.name.empty() ? "the input" : host.name,
                                   dated ? "dates" : "only seconds since boot"));
    }
  }

  std::optional<Nanos> given_since;
  std::optional<Nanos> given_until;
  Nanos since;
  Nanos until;
  SubjectFilter subjects;
};

// One host's page is the agent's own; several need a label to tell them apart.
std::string render_metrics(const Report& report) {
  std::vector<HostMetrics> hosts;
  hosts.reserve(report.hosts.size());
  for (const auto& host : report.hosts) {
    const std::string label = host.name.empty() ? "unknown" : host.name;
    if (host.metrics) hosts.push_back({report.hosts.size() > 1 ? label : "", host.metrics.get()});
  }
  return render_prometheus(hosts);
}

// For a scheduler's comment. slurmdbd puts that into SQL unescaped, and the summary quotes the names of users'
// programs.
std::string render_brief(const Conclusion& conclusion) {
  std::set<std::string> culprits;
  for (const auto& culprit : conclusion.culprits) culprits.insert(culprit.host.text());
  culprits.erase("");
  std::string line = fmt::format("cmwatch {} culprits={} drain={} {}", name(conclusion.outcome),
                                 fmt::join(culprits, ","), fmt::join(conclusion.drain, ","), conclusion.summary);
  std::erase_if(line, [](char c) {
    return std::isalnum(static_cast<unsigned char>(c)) == 0 && !contains(" .,:=/-_+[]()", {&c, 1});
  });
  return line.substr(0, 1000) + "\n";
}

std::string render(const Report& report, const std::string& format) {
  if (format == "json") return render_json(report);
  if (format == "brief") return render_brief(report.conclusion);
  if (format == "html") return render_html(report);
  return format == "prometheus" ? render_metrics(report) : render_text(report);
}

}  // namespace

std::optional<Nanos> parse_limit(std::string_view option, const std::string& text) {
  if (text.empty()) return std::nullopt;
  if (const auto time = parse_moment(text, std::time(nullptr) * kSecond)) return time;
  throw UsageError(
      fmt::format("{} {}: expected a time such as '2026-03-01 14:05:00' or -1h, or seconds since boot", option, text));
}

AnalysisOptions options_from(const AnalyzeArguments& arguments) {
  const Filter filter(arguments);
  AnalysisOptions options{.timeline = arguments.timeline, .keeps_metrics = arguments.format == "prometheus"};
  if (filter.is_set()) options.filter = filter;
  options.since = filter.since;
  options.until = filter.until;
  return options;
}

void print_report(Report report, const AnalyzeArguments& arguments) {
  const Filter filter(arguments);
  filter.check_clocks(report);
  report.job = printable(arguments.job);
  // An agent's facts reach back to its host's boot, and the report is only of the period.
  for (HostReport& host : report.hosts) {
    if (!is_calendar_time(host.end) || host.end < filter.since || host.begin > filter.until) continue;
    host.begin = std::max(host.begin, filter.since);
    host.end = std::min(host.end, filter.until);
  }
  if (filter.is_set() && has_counts(report))
    report.notes.emplace_back("Only what matches the filter is counted; what is unknown does not match.");

  // The text report has them too, but not where a pipe's reader sees them.
  if (arguments.format != "text" || ::isatty(STDOUT_FILENO) == 0) {
    for (const auto& warning : report.warnings) fmt::print(stderr, "cmwatch: warning: {}\n", warning);
  }
  if (arguments.format == "prometheus") {
    if (report.unread_lines > 0) {
      fmt::print(stderr, "cmwatch: warning: {} with the look of an RDMA error could not be understood\n",
                 counted(report.unread_lines, "line"));
    }
    for (const auto& note : report.notes) fmt::print(stderr, "cmwatch: note: {}\n", note);
  }
  if (!write_all(STDOUT_FILENO, render(report, arguments.format))) {
    throw std::runtime_error(errno_error("cannot write the report").message);
  }
}

}  // namespace cmwatch
