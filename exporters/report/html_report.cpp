#include <fmt/format.h>

#include <algorithm>

#include "exporters/fault_text.h"
#include "exporters/report/plots.h"
#include "exporters/report/render.h"
#include "exporters/report/summary.h"
#include "probes/events/text.h"
#include "probes/events/time_text.h"

namespace cmwatch {
namespace {

// The page runs no script and loads nothing, and its policy says so.
constexpr std::string_view kHead = R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>cmwatch report</title>
<style>
:root { color-scheme: light dark; --ink: #1c2430; --soft: #566273; --rule: #d9dee5; --paper: #fff; --card: #f5f7fa;
  --ok: #2b7bba; --tail: #a5c8e4; --warn: #dd8a00; --bad: #b5213b; }
@media (prefers-color-scheme: dark) { :root { --ink: #e4e8ee; --soft: #9aa6b6; --rule: #343c48; --paper: #14181e;
  --card: #1d232b; --ok: #4f9fdc; --tail: #33607f; --bad: #e5566e; } }
body { font: 14px/1.45 system-ui, sans-serif; color: var(--ink); background: var(--paper); max-width: 1000px;
  margin: 20px auto; padding: 0 16px; overflow-wrap: anywhere; }
h1 { font-size: 22px; margin: 0; }
h2 { font-size: 16px; margin: 22px 0 8px; padding-bottom: 3px; border-bottom: 1px solid var(--rule); }
p { margin: 4px 0; color: var(--soft); }
details { background: var(--card); border-left: 4px solid var(--ok); margin: 8px 0; padding: 7px 12px; }
details.error { border-color: var(--bad); }
details.warning { border-color: var(--warn); }
summary { font-weight: 600; cursor: pointer; }
summary span, dt, th { color: var(--soft); font-weight: 400; }
dl { display: grid; grid-template-columns: max-content 1fr; gap: 1px 14px; margin: 4px 0 0; }
dd { margin: 0; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { text-align: left; padding: 1px 28px 1px 0; }
svg { width: 100%; font-size: 12px; }
text { fill: var(--soft); }
.grid { stroke: var(--rule); }
.range { stroke: var(--soft); }
.established { fill: var(--ok); background: var(--ok); }
.tail { fill: var(--tail); background: var(--tail); }
.failed { fill: var(--warn); background: var(--warn); }
.timeouts { fill: var(--bad); background: var(--bad); }
.blind { fill: var(--soft); background: var(--soft); }
.host { fill: var(--card); stroke: var(--rule); }
.host.culprit { stroke: var(--bad); stroke-width: 3; }
text.strong { fill: var(--ink); font-weight: 600; }
.conclusion { background: var(--card); border-left: 6px solid var(--soft); margin: 10px 0; padding: 10px 14px; font-size: 15px; }
.conclusion.rdma_fault { border-color: var(--bad); }
.conclusion.application { border-color: var(--warn); }
.conclusion.no_rdma_fault { border-color: var(--ok); }
i { display: inline-block; width: 10px; height: 10px; margin: 0 5px 0 14px; }
</style></head><body>
<h1>cmwatch report</h1>
)";

constexpr std::size_t kOpenFindings = 3;

std::string element(std::string_view tag, std::string_view text) {
  return fmt::format("<{0}>{1}</{0}>", tag, escape_markup(text));
}

std::string section(std::string_view heading, const std::string& markup) {
  return markup.empty() ? "" : element("h2", heading) + "\n" + markup + "\n";
}

std::string key(std::string_view style, std::string_view meaning) {
  return fmt::format(R"(<i class="{}"></i>{})", style, meaning);
}

std::string captioned(const std::string& plot, const std::string& caption_markup) {
  return plot.empty() ? "" : "<p>" + caption_markup + "</p>" + plot;
}

std::string detail_list(const std::vector<Detail>& details) {
  std::string out;
  for (const auto& detail : details) out += element("dt", detail.label) + element("dd", detail.text);
  return out.empty() ? "" : "<dl>" + out + "</dl>";
}

std::string bullet_list(const std::vector<std::string>& sentences) {
  std::string out;
  for (const auto& sentence : sentences) out += element("li", sentence);
  return out.empty() ? "" : "<ul>" + out + "</ul>";
}

std::string table(const TextTable& rows) {
  if (rows.size() == 1) return {};
  std::string out = "<table><tr>";
  for (std::size_t i = 0; i < rows.size(); ++i) {
    if (i > 0) out += "</tr>\n<tr>";
    for (const auto& cell : rows[i]) out += element(i == 0 ? "th" : "td", cell);
  }
  return out + "</tr></table>";
}

std::string verdict(const Report& report) {
  constexpr std::size_t kMaxFaults = 100;
  std::string out;
  for (std::size_t i = 0; i < std::min(report.faults.size(), kMaxFaults); ++i) {
    const Fault& fault = report.faults[i];
    out += fmt::format("<details class=\"error\"{}><summary>{} {}</summary>{}</details>\n",
                       i < kOpenFindings ? " open" : "", escape_markup(fault.summary()),
                       element("span", describe_verdict(fault)), detail_list(describe_fault(fault)));
  }
  return out;
}

std::string chronology(const Report& report) {
  TextTable rows{{"time", "host", "what"}};
  for (const Milestone& milestone : report.chronology)
    rows.push_back({format_event_time(milestone.time), milestone.host, milestone.what});
  return captioned(plot_faults(report), "Each fault, from its start to its end:" + key("timeouts", "this host's") +
                                            key("failed", "another's, or unknown")) +
         table(rows);
}

std::string findings(const Report& report) {
  if (!has_counts(report))
    return report.unread_lines > 0 || !report.hosts.empty() || report.skipped_input
               ? ""
               : element("p", "The input has nothing about RDMA.");
  if (report.findings.empty()) return element("p", "No findings.");
  std::string out;
  std::size_t position = 0;
  for (const auto& group : report.findings) {
    const auto level = name(severity_of(group.example.kind));
    out += fmt::format("<details class=\"{}\"{}><summary>{} {}</summary>{}</details>\n", level,
                       position++ < kOpenFindings && group.example.fact.fault == 0 ? " open" : "",
                       escape_markup(group.example.what()),
                       element("span", fmt::format("{}, count {}", level, describe_count(group))),
                       detail_list(describe_finding(group)));
  }
  return out;
}

std::string activity(const Report& report) {
  return captioned(plot_activity(report.activity),
                   fmt::format("For each {}:", format_duration(report.activity.bin_width)) +
                       key("established", "established") + key("failed", "failed") +
                       key("timeouts", "destroy timeouts"));
}

std::string latency(const Report& report) {
  const std::string caption =
      "The line runs from the fastest to the slowest." + key("established", "p50 to p90") + key("tail", "p90 to p99");
  return captioned(plot_latency(report.latency), caption) + table(latency_table(report));
}

std::string spans(const Report& report) {
  return captioned(plot_spans(report), "From start to end:" + key("established", "established") +
                                           key("failed", "failed") + key("timeouts", "stuck in destroy"));
}

std::string timelines(const Report& report) {
  std::string out;
  for (const auto& timeline : report.timelines) {
    TextTable rows{{"time", "event"}};
    for (const auto& step : timeline.steps) rows.push_back({format_event_time(step.time, 6), step.what});
    out += fmt::format("<details><summary>{} {}</summary>{}</details>\n",
                       escape_markup(describe_connection(timeline.subject)),
                       element("span", timeline.host + " " + timeline.subject.owner.text()), table(rows));
  }
  return out;
}

}  // namespace

std::string render_html(const Report& report) {
  std::string page(kHead);
  page += fmt::format("<div class=\"conclusion {}\"><strong>{}:</strong> {}{}</div>\n", name(report.conclusion.outcome),
                      name(report.conclusion.outcome), escape_markup(report.conclusion.summary),
                      detail_list(describe_conclusion(report.conclusion)));
  page += element("p", describe_scope(report));
  page += section("Hosts and rails",
                  captioned(plot_hosts(report.tiles),
                            "A box is a host, and a stripe one of its devices. Numbers give the order of failures." +
                                key("timeouts", "culprit") + key("failed", "hit") + key("tail", "not hit") +
                                key("blind", "not seen")));
  page += section("Verdict", verdict(report));
  page += section(describe_unread(report), bullet_list(report.unread_examples));
  page += section("Chronology", chronology(report));
  page += section("Findings, worst first", findings(report));
  page += section("Across hosts", bullet_list(describe_fleet(report)));
  page += section("Attempts and failures over time", activity(report));
  page += section("Latency by phase", latency(report));
  page += section("Slowest and stuck connections", spans(report));
  page += section("Totals", detail_list(describe_totals(report)));
  page += section("Top peers", table(peers_table(report)));
  page += section("Losses", has_counts(report) ? detail_list(describe_losses(report)) : "");
  page += section("Timeline", timelines(report));
  page += section("Warnings", bullet_list(report.warnings));
  page += section("Notes", bullet_list(report.notes));
  return page + "</body></html>\n";
}

}  // namespace cmwatch
