// docs/analyze.md describes each member. Add members freely; any other change needs a new version.
#include <nlohmann/json.hpp>

#include "exporters/fault_text.h"
#include "exporters/report/render.h"
#include "exporters/report/summary.h"
#include "probes/events/text.h"

namespace cmwatch {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kVersion = 1;

template <typename Items, typename Convert>
Json array_of(const Items& items, Convert convert) {
  Json array = Json::array();
  for (const auto& item : items) array.push_back(convert(item));
  return array;
}

Json counts(const std::vector<Tally>& tallies) {
  Json object = Json::object();
  for (const auto& tally : tallies) object[tally.name] = tally.count;
  return object;
}

Json subject_json(const std::string& host, const Subject& subject) {
  return {{"host", or_null(host)},
          {"source", or_null(subject.source.text())},
          {"destination", or_null(subject.destination.text())},
          {"device", or_null(subject.device.text())},
          {"pid", subject.owner.pid == 0 ? Json() : Json(subject.owner.pid)},
          {"process", or_null(subject.owner.process.text())},
          {"workload", or_null(subject.owner.workload.text())}};
}

Json finding_json(const FindingGroup& group) {
  const Finding& example = group.example;
  Json object{{"kind", name(example.kind)},       {"level", name(severity_of(example.kind))},
              {"what", example.what()},           {"cause", example.cause},
              {"reason", example.reason},         {"next_check", example.next_check},
              {"origin", name(example.origin)},   {"count", group.count},
              {"lower_bound", group.lower_bound}, {"first", to_seconds(group.first)},
              {"last", to_seconds(group.last)},   {"peer", or_null(group.peer)},
              {"owners", counts(group.owners)}};
  object.update(subject_json(group.host, example.subject()));
  return object;
}

Json span_json(const Span& span) {
  Json object{{"state", span.state}, {"begin", to_seconds(span.begin)}, {"seconds", to_seconds(span.duration())}};
  object.update(subject_json(span.host, span.subject));
  return object;
}

Json host_json(const HostReport& host) {
  Json coverage = Json::object();
  for (const auto& [signal, level] : host.coverage) coverage[signal] = level;
  return {{"name", or_null(host.name)},
          {"begin", to_seconds(host.begin)},
          {"end", to_seconds(host.end)},
          {"coverage", coverage}};
}

Json totals_json(const Report& report) {
  const auto sizes = [](const auto& pair) { return Json{{"send", pair.first}, {"receive", pair.second}}; };
  return {{"attempts",
           {{"active", counts(attempts_of(report, Side::active))},
            {"passive", counts(attempts_of(report, Side::passive))}}},
          {"rejects", counts(totals_by(report, Metric::rejects, Label::reason))},
          {"disconnects", counts(totals_by(report, Metric::disconnects, Label::outcome))},
          {"destroy_timeouts", total(report, Metric::destroy_timeouts)},
          {"destroy_timeouts_lower_bound", timeouts_are_lower_bound(report)},
          {"stuck_destroys", stuck_destroys(report)},
          {"stuck_by_state", report.stuck_by_state},
          {"listen_drops", total(report, Metric::listen_drops)},
          {"no_listener", total(report, Metric::no_listener)},
          {"call_failures", counts(totals_by(report, Metric::call_failures, Label::call))},
          {"qp_events", counts(totals_by(report, Metric::qp_events, Label::event))},
          {"device_removals", counts(totals_by(report, Metric::device_removals, Label::device))},
          {"inline_sizes", array_of(inline_sizes(report), sizes)}};
}

Json latency_json(const Report& report) {
  Json object = Json::object();
  for (const auto& l : report.latency) {
    object[std::string(name(l.phase))] = {{"count", l.count},         {"min", to_seconds(l.min)},
                                          {"p50", to_seconds(l.p50)}, {"p90", to_seconds(l.p90)},
                                          {"p99", to_seconds(l.p99)}, {"max", to_seconds(l.max)}};
  }
  return object;
}

Json peer_json(const PeerTotals& peer) {
  return {{"peer", peer.peer}, {"attempts", peer.attempts}, {"failures", peer.failures}};
}

Json joined_json(const JoinedConnections& joined) {
  const auto end = [](const ConnectionEnd& e) {
    return Json{{"host", e.host}, {"owner", e.owner}, {"outcome", name(e.outcome)}};
  };
  return {{"active", end(joined.active)},
          {"passive", end(joined.passive)},
          {"count", joined.count},
          {"source", joined.source},
          {"destination", joined.destination}};
}

Json joined_qps_json(const JoinedQps& joined) {
  const auto end = [](const JoinedQps::End& e) {
    return Json{{"host", e.host}, {"device", e.device}, {"owner", e.owner}, {"qp", e.qp}};
  };
  return {{"failed", end(joined.failed)},
          {"other", end(joined.other)},
          {"cause", name(joined.cause)},
          {"count", joined.count}};
}

Json cause_json(const CommonCause& cause) {
  return {{"what", cause.what},
          {"name", cause.name},
          {"failures", cause.failures},
          {"all_failures", cause.all_failures},
          {"hosts", cause.hosts}};
}

Json skew_json(const ClockSkew& skew) {
  return {{"ahead", skew.ahead}, {"behind", skew.behind}, {"at_least", to_seconds(skew.at_least)}};
}

Json milestone_json(const Milestone& milestone) {
  return {{"time", to_seconds(milestone.time)}, {"host", or_null(milestone.host)}, {"what", milestone.what}};
}

Json conclusion_json(const Conclusion& conclusion) {
  return {{"outcome", name(conclusion.outcome)},
          {"summary", conclusion.summary},
          {"first", conclusion.first ? milestone_json(*conclusion.first) : Json()},
          {"culprits", culprits_json(conclusion.culprits)},
          {"drain", conclusion.drain},
          {"hosts_seen", conclusion.hosts_seen},
          {"blind", conclusion.blind},
          {"progress", name(conclusion.progress)},
          {"reason", conclusion.reason ? Json(name(*conclusion.reason)) : Json()},
          {"job", conclusion.job ? Json{{"id", conclusion.job->id}, {"state", conclusion.job->state}} : Json()}};
}

Json timeline_json(const Timeline& timeline) {
  Json object = subject_json(timeline.host, timeline.subject);
  object["steps"] = array_of(timeline.steps, [](const Timeline::Step& step) {
    return Json{{"time", to_seconds(step.time)}, {"what", step.what}};
  });
  return object;
}

}  // namespace

std::string render_json(const Report& report) {
  const auto input_json = [](const Report::Input& input) {
    return Json{{"path", input.path}, {"format", input.format}};
  };
  const Json document{{"version", kVersion},
                      {"conclusion", conclusion_json(report.conclusion)},
                      {"inputs", array_of(report.inputs, input_json)},
                      {"hosts", array_of(report.hosts, host_json)},
                      {"faults", array_of(report.faults, [](const Fault& fault) { return fault_json(fault); })},
                      {"chronology", array_of(report.chronology, milestone_json)},
                      {"findings", array_of(report.findings, finding_json)},
                      {"totals", totals_json(report)},
                      {"stuck", array_of(report.stuck, span_json)},
                      {"slowest", array_of(report.slowest, span_json)},
                      {"latency", latency_json(report)},
                      {"top_peers", array_of(report.top_peers, peer_json)},
                      {"losses",
                       {{"events", counts(totals_by(report, Metric::events_lost, Label::source))},
                        {"gaps", counts(totals_by(report, Metric::source_gaps, Label::source))}}},
                      {"anomalies", counts(totals_by(report, Metric::anomalies, Label::what))},
                      {"not_understood", {{"count", report.unread_lines}, {"examples", report.unread_examples}}},
                      {"joined", array_of(report.joined, joined_json)},
                      {"joined_qps", array_of(report.joined_qps, joined_qps_json)},
                      {"common_causes", array_of(report.common_causes, cause_json)},
                      {"clock_skew", array_of(report.clock_skew, skew_json)},
                      {"timelines", array_of(report.timelines, timeline_json)},
                      {"warnings", report.warnings},
                      {"notes", report.notes}};
  return document.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace cmwatch
