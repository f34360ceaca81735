#include "exporters/report/summary.h"

#include <fmt/core.h>

#include <algorithm>

#include "exporters/fault_text.h"
#include "probes/events/text.h"
#include "probes/events/time_text.h"

namespace cmwatch {
namespace {

void append_item(std::string& list, std::string_view item) { list.append(list.empty() ? "" : ", ").append(item); }

std::string listed(const std::vector<Tally>& tallies) {
  return comma_list(tallies, [](const Tally& tally) { return fmt::format("{} {}", tally.count, tally.name); });
}

void add_detail(std::vector<Detail>& details, std::string label, std::string text) {
  if (!text.empty()) details.push_back({std::move(label), std::move(text)});
}

std::string unless_zero(std::uint64_t count) { return count == 0 ? "" : std::to_string(count); }

std::string describe_owners(const FindingGroup& group) {
  constexpr std::size_t kShown = 5;
  if (group.owners.size() == 1) return group.owners.front().name;
  const auto words = [](const Tally& owner) { return fmt::format("{} ({})", owner.name, owner.count); };
  return comma_list(group.owners, words, kShown);
}

std::string blind_signals(const Report& report) {
  std::string text;
  for (const auto& [signal, levels] : report.totals.sum_by(Metric::coverage, Label::signal)) {
    if (levels == 0) append_item(text, signal);
  }
  return text;
}

}  // namespace

std::uint64_t total(const Report& report, Metric metric, MetricSet::Labels labels) {
  return static_cast<std::uint64_t>(std::clamp(report.totals.sum(metric, labels), 0.0, 1e19));
}

std::vector<Tally> totals_by(const Report& report, Metric metric, Label by) {
  std::vector<Tally> tallies;
  for (const auto& [label, sum] : report.totals.sum_by(metric, by)) {
    if (sum > 0) tallies.push_back({label, static_cast<std::uint64_t>(std::min(sum, 1e19))});
  }
  return tallies;
}

std::vector<Tally> attempts_of(const Report& report, Side side) {
  std::vector<Tally> tallies;
  for (const auto outcome : all<Outcome>()) {
    const auto count = total(report, Metric::connects, {kAnyLabel, side, outcome});
    if (count > 0) tallies.push_back({std::string(name(outcome)), count});
  }
  return tallies;
}

std::uint64_t stuck_destroys(const Report& report) {
  std::uint64_t sum = 0;
  for (const auto& [state, count] : report.stuck_by_state) sum += count;
  return sum;
}

std::set<std::pair<int, int>> inline_sizes(const Report& report) {
  std::set<std::pair<int, int>> sizes;
  for (const auto& [key, series] : report.totals.family(Metric::inline_negotiations)) {
    const auto send = leading_number(key[position_of(Metric::inline_negotiations, Label::send)]);
    const auto receive = leading_number(key[position_of(Metric::inline_negotiations, Label::recv)]);
    if (send && receive) sizes.emplace(*send, *receive);
  }
  return sizes;
}

bool has_counts(const Report& report) { return !report.totals.family(Metric::coverage).empty(); }

bool timeouts_are_lower_bound(const Report& report) {
  return std::any_of(report.findings.begin(), report.findings.end(), [](const FindingGroup& group) {
    return group.example.kind == FindingKind::destroy_timeout && group.lower_bound;
  });
}

std::vector<Detail> describe_conclusion(const Conclusion& conclusion) {
  constexpr std::size_t kShown = 8;
  const auto some_of = [](const std::vector<std::string>& hosts) { return comma_list(hosts, {}, kShown); };
  std::vector<Detail> details;
  if (const auto& first = conclusion.first) {
    std::string where = first->time != 0 ? format_event_time(first->time) : "";
    if (!first->host.empty()) append_item(where, "on " + first->host);
    add_detail(details, "first", (where.empty() ? "" : where + ": ") + printable(first->what, 160));
    add_detail(
        details, "culprit",
        conclusion.culprits.empty() ? "no host, port or process can be named" : describe_culprits(conclusion.culprits));
  }
  if (conclusion.reason) add_detail(details, "reason", std::string(name(*conclusion.reason)));
  if (const auto& job = conclusion.job)
    add_detail(details, "job", job->id + ", which the scheduler has as " + job->state);
  add_detail(details, "action", "drain " + (conclusion.drain.empty() ? "nothing" : some_of(conclusion.drain)));
  const std::size_t hosts = conclusion.hosts_seen + conclusion.blind.size();
  if (hosts > 0)
    add_detail(
        details, "seen",
        fmt::format("{} of {}{}", conclusion.hosts_seen, counted(hosts, "host"),
                    conclusion.blind.empty() ? "" : "; not seen, or only in part: " + some_of(conclusion.blind)));
  return details;
}

std::vector<Detail> describe_totals(const Report& report) {
  std::vector<Detail> details;
  add_detail(details, "Active attempts", listed(attempts_of(report, Side::active)));
  add_detail(details, "Passive attempts", listed(attempts_of(report, Side::passive)));
  add_detail(details, "Reject reasons", listed(totals_by(report, Metric::rejects, Label::reason)));
  add_detail(details, "Disconnects", listed(totals_by(report, Metric::disconnects, Label::outcome)));
  add_detail(details, "At the end", listed(totals_by(report, Metric::connections, Label::state)));
  if (const auto timeouts = total(report, Metric::destroy_timeouts); timeouts > 0) {
    const bool at_least = timeouts_are_lower_bound(report);
    add_detail(details, "Destroy timeouts",
               fmt::format("{}{} on {}{}", at_least ? "at least " : "", timeouts, counted(stuck_destroys(report), "id"),
                           at_least ? " (a lower bound: the kernel limits these lines)" : ""));
  }
  std::string states;
  for (const auto& [state, count] : report.stuck_by_state) append_item(states, fmt::format("{} {}", count, state));
  add_detail(details, "Stuck from state", states);
  add_detail(details, "Listen drops", unless_zero(total(report, Metric::listen_drops)));
  add_detail(details, "No listener", unless_zero(total(report, Metric::no_listener)));
  add_detail(details, "Failed calls", listed(totals_by(report, Metric::call_failures, Label::call)));
  add_detail(details, "QP events", listed(totals_by(report, Metric::qp_events, Label::event)));
  add_detail(details, "Device removals", listed(totals_by(report, Metric::device_removals, Label::device)));
  std::string sizes;
  for (const auto& [send, receive] : inline_sizes(report)) append_item(sizes, fmt::format("{}/{}", send, receive));
  add_detail(details, "Inline sizes", sizes.empty() ? "" : sizes + " (send/receive)");
  return details;
}

std::vector<Detail> describe_losses(const Report& report) {
  std::vector<Detail> details;
  add_detail(details, "Events lost", listed(totals_by(report, Metric::events_lost, Label::source)));
  add_detail(details, "Gaps", listed(totals_by(report, Metric::source_gaps, Label::source)));
  if (details.empty()) add_detail(details, "Events lost", "none recorded");
  add_detail(details, "Anomalies", listed(totals_by(report, Metric::anomalies, Label::what)));
  add_detail(details, "Not traced", blind_signals(report));
  return details;
}

std::vector<std::string> describe_fleet(const Report& report) {
  std::vector<std::string> sentences;
  sentences.reserve(report.common_causes.size() + report.clock_skew.size() + report.joined.size());
  for (const auto& cause : report.common_causes) {
    sentences.push_back(fmt::format("In common: {} {} is in {} of {} failures, on {}.", cause.what, cause.name,
                                    cause.failures, cause.all_failures, counted(cause.hosts, "host")));
  }
  for (const auto& skew : report.clock_skew) {
    sentences.push_back(fmt::format("Clock skew: {} is at least {} ahead of {}, so their events are out of order.",
                                    skew.ahead, format_duration(skew.at_least), skew.behind));
  }
  for (const auto& joined : report.joined) {
    const auto end = [](const ConnectionEnd& e) {
      return fmt::format("{} ({}, {})", e.host, e.owner, name(e.outcome));
    };
    sentences.push_back(fmt::format("{} from {} to {}; the first is {} -> {}.", counted(joined.count, "connection"),
                                    end(joined.active), end(joined.passive), joined.source, joined.destination));
  }
  for (const auto& [failed, other, cause, count] : report.joined_qps) {
    sentences.push_back(fmt::format("{} from {} ({}, {}) to {} ({}, {}) failed with {}; the first is QP {} -> {}.",
                                    counted(count, "QP"), failed.host, failed.device, failed.owner, other.host,
                                    other.device, other.owner, name(cause), failed.qp, other.qp));
  }
  return sentences;
}

std::vector<Detail> describe_fault(const Fault& fault) {
  std::vector<Detail> details;
  add_detail(details, "host", fault.host);
  if (!fault.is_local()) add_detail(details, "culprit", describe_culprits(fault.culprits));
  add_detail(details, "hits", describe_owners(fault));
  if (fault.begin != 0) {
    add_detail(details, "when",
               fault.end ? describe_period(fault.begin, *fault.end) + ": " + fault.ending
                         : "from " + format_event_time(fault.begin) + ", and not over when the input ends");
  }
  for (const std::string& sentence : fault.evidence) add_detail(details, "evidence", sentence);
  add_detail(details, "effects", describe_effects(fault.effects));
  add_detail(details, "next", fault.next_check());
  return details;
}

std::vector<Detail> describe_finding(const FindingGroup& group) {
  const Finding& example = group.example;
  const Subject subject = example.subject();
  std::vector<Detail> details;
  const bool repeats = example.cause.empty() || contains(example.reason, example.cause);
  add_detail(details, "cause", repeats ? example.reason : example.cause + ": " + example.reason);
  add_detail(details, "host", group.host);
  add_detail(details, "owner", describe_owners(group));
  std::string peer = group.peer.empty() ? "unknown" : group.peer;
  if (!subject.destination.empty()) peer += fmt::format(" (first: {})", describe_connection(subject));
  add_detail(details, "peer", peer);
  add_detail(details, "device", subject.device.text());
  add_detail(details, "when", describe_period(group.first, group.last));
  add_detail(details, "next", example.next_check);
  return details;
}

std::string describe_count(const FindingGroup& group) {
  return (group.lower_bound ? "at least " : "") + std::to_string(group.count);
}

std::string describe_connection(const Subject& subject) {
  if (subject.destination.empty()) return subject.source.empty() ? "unknown" : subject.source.text();
  return (subject.source.empty() ? "unknown" : subject.source.text()) + " -> " + subject.destination.text();
}

std::string describe_period(Nanos first, Nanos last) {
  if (last == 0) return "unknown";
  if (first == last) return format_event_time(first);
  const std::string period = format_event_time(first) + " to " + format_event_time(last);
  const bool one_clock = is_calendar_time(first) == is_calendar_time(last);
  return one_clock ? period + " (" + format_duration(last - first) + ")" : period;
}

std::string describe_unread(const Report& report) {
  return "Not understood: " + counted(report.unread_lines, "line") + " with the look of an RDMA error" +
         (report.unread_lines > report.unread_examples.size() ? ", such as" : "");
}

std::string describe_scope(const Report& report) {
  std::string text;
  if (!report.inputs.empty()) {
    const auto& input = report.inputs.front();
    text = report.inputs.size() == 1 ? input.path + " (" + input.format + ")" : counted(report.inputs.size(), "input");
  }
  if (!report.job.empty()) append_item(text, "job " + report.job);
  if (report.hosts.empty()) return text;
  if (report.hosts.size() > 1) {
    append_item(text, counted(report.hosts.size(), "host"));
  } else if (!report.hosts.front().name.empty()) {
    append_item(text, "host " + report.hosts.front().name);
  }
  Nanos begin = kLatestTime;
  Nanos end = 0;
  for (const auto& host : report.hosts) {
    begin = std::min(begin, host.begin);
    end = std::max(end, host.end);
  }
  if (end > 0) append_item(text, describe_period(begin, end));
  return text;
}

TextTable latency_table(const Report& report) {
  TextTable rows{{"phase", "count", "p50", "p90", "p99", "max"}};
  for (const auto& l : report.latency) {
    rows.push_back({std::string(name(l.phase)), std::to_string(l.count), format_duration(l.p50), format_duration(l.p90),
                    format_duration(l.p99), format_duration(l.max)});
  }
  return rows;
}

TextTable peers_table(const Report& report) {
  TextTable rows{{"peer", "attempts", "failures"}};
  for (const auto& peer : report.top_peers)
    rows.push_back({peer.peer, std::to_string(peer.attempts), std::to_string(peer.failures)});
  return rows;
}

}  // namespace cmwatch
