#include <fmt/format.h>

#include <algorithm>

#include "exporters/fault_text.h"
#include "exporters/report/render.h"
#include "exporters/report/summary.h"
#include "probes/events/text.h"
#include "probes/events/time_text.h"

namespace cmwatch {
namespace {

constexpr std::size_t kMaxFaults = 10;
constexpr std::size_t kMaxFindings = 40;
constexpr std::size_t kMaxStuck = 20;

void add_heading(std::string& out, std::string_view heading) { out.append("\n").append(heading).append("\n"); }

void add_table(std::string& out, const TextTable& rows, std::size_t indent = 2) {
  std::vector<std::size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  for (const auto& row : rows) {
    out.append(indent, ' ');
    for (std::size_t i = 0; i + 1 < row.size(); ++i) out.append(row[i]).append(widths[i] - row[i].size() + 2, ' ');
    out.append(row.back()).append("\n");
  }
}

// Not if it has only its titles.
void add_headed_table(std::string& out, std::string_view heading, const TextTable& rows) {
  if (rows.size() == 1) return;
  add_heading(out, heading);
  add_table(out, rows);
}

void add_details(std::string& out, const std::vector<Detail>& details, std::size_t indent = 2) {
  TextTable rows;
  rows.reserve(details.size());
  for (const auto& detail : details) rows.push_back({detail.label + ":", detail.text});
  add_table(out, rows, indent);
}

void add_sentences(std::string& out, std::string_view heading, const std::vector<std::string>& sentences) {
  if (!sentences.empty()) add_heading(out, heading);
  for (const auto& sentence : sentences) out.append("  ").append(sentence).append("\n");
}

void add_verdict(std::string& out, const Report& report) {
  if (report.faults.empty()) return;
  add_heading(out, "Verdict");
  const std::size_t shown = std::min(report.faults.size(), kMaxFaults);
  for (std::size_t i = 0; i < shown; ++i) {
    const Fault& fault = report.faults[i];
    out += fmt::format("{}{:>3}. {}: {}\n", i == 0 ? "" : "\n", i + 1, describe_verdict(fault), fault.summary());
    add_details(out, describe_fault(fault), 5);
  }
  if (shown < report.faults.size())
    out += fmt::format("\n  and {} more: see --format json\n", report.faults.size() - shown);
}

void add_chronology(std::string& out, const Report& report) {
  if (report.chronology.size() < 2) return;
  TextTable rows;
  for (const Milestone& milestone : report.chronology) {
    if (rows.size() == kMaxFindings) break;
    rows.push_back({format_event_time(milestone.time), milestone.what});
    if (report.hosts.size() > 1) rows.back().insert(rows.back().begin() + 1, milestone.host);
  }
  add_heading(out, "Chronology");
  add_table(out, rows);
  if (rows.size() < report.chronology.size())
    out += fmt::format("  and {} more: see --format json\n", report.chronology.size() - rows.size());
}

void add_findings(std::string& out, const Report& report) {
  add_heading(out, report.findings.empty() ? "No findings." : "Findings, worst first");
  // Every rank of a job logs the same error, and the verdict has summed them up.
  constexpr int kMaxAlike = 3;
  std::map<std::pair<FindingKind, std::string_view>, int> alike;
  std::size_t shown = 0;
  for (const FindingGroup& group : report.findings) {
    const Finding& example = group.example;
    const bool is_summed_up = example.is_logged() && example.fact.fault != 0;
    if (shown == kMaxFindings || (is_summed_up && ++alike[{example.kind, example.cause}] > kMaxAlike)) continue;
    const std::size_t i = shown++;
    out += fmt::format("{}{:>3}. {}: {}, count {}\n", i == 0 ? "" : "\n", i + 1, name(severity_of(group.example.kind)),
                       group.example.what(), describe_count(group));
    add_details(out, describe_finding(group), 5);
  }
  if (shown < report.findings.size()) {
    out += fmt::format("\n  and {} more: see --format json, or narrow with a filter\n", report.findings.size() - shown);
  }
}

std::string on_host(const Report& report, const std::string& host, const std::string& text) {
  return report.hosts.size() > 1 ? host + ": " + text : text;
}

TextTable spans_table(const Report& report, const std::vector<Span>& spans, std::size_t limit) {
  TextTable rows{{"since", "for", "state", "owner", "device", "connection"}};
  for (const Span& span : spans) {
    const Subject& subject = span.subject;
    // A kernel log tells nothing of an id but that it is stuck.
    if (rows.size() > limit || (subject.owner.process.empty() && subject.destination.empty())) continue;
    rows.push_back({format_event_time(span.begin), format_duration(span.duration()), span.state,
                    on_host(report, span.host, subject.owner.text()),
                    subject.device.empty() ? "unknown" : subject.device.text(), describe_connection(subject)});
  }
  return rows;
}

void add_timelines(std::string& out, const Report& report) {
  if (!report.timelines.empty()) add_heading(out, "Timeline");
  for (const auto& timeline : report.timelines) {
    const Subject& subject = timeline.subject;
    out += fmt::format("  {} device={} owner={}\n", on_host(report, timeline.host, describe_connection(subject)),
                       subject.device.empty() ? "unknown" : subject.device.text(), subject.owner.text());
    TextTable rows;
    for (const auto& step : timeline.steps) {
      rows.push_back(
          {format_event_time(step.time, 6), "+" + format_duration(step.time - timeline.steps.front().time), step.what});
    }
    add_table(out, rows, 4);
  }
}

}  // namespace

std::string render_text(const Report& report) {
  std::string out = fmt::format("Conclusion: {}: {}\n", name(report.conclusion.outcome), report.conclusion.summary);
  add_details(out, describe_conclusion(report.conclusion));
  out += "\ncmwatch report: " + describe_scope(report) + "\n";
  if (report.hosts.empty() && report.unread_lines == 0 && !report.skipped_input)
    add_heading(out, "The input has nothing about RDMA.");
  add_verdict(out, report);
  add_sentences(out, describe_unread(report), report.unread_examples);
  add_chronology(out, report);
  if (has_counts(report)) {
    add_findings(out, report);
    add_sentences(out, "Across hosts", describe_fleet(report));
    add_headed_table(out, "Stuck destroys, longest first", spans_table(report, report.stuck, kMaxStuck));
    const auto totals = describe_totals(report);
    if (!totals.empty()) add_heading(out, "Totals");
    add_details(out, totals);
    add_headed_table(out, "Latency by phase", latency_table(report));
    add_headed_table(out, "Slowest attempts", spans_table(report, report.slowest, 3));
    add_headed_table(out, "Top peers", peers_table(report));
    add_heading(out, "Losses");
    add_details(out, describe_losses(report));
    add_timelines(out, report);
  }
  add_sentences(out, "Warnings", report.warnings);
  add_sentences(out, "Notes", report.notes);
  return out;
}

}  // namespace cmwatch
