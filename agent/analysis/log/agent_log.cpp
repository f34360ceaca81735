#include "agent/analysis/log/agent_log.h"

#include <algorithm>

#include "probes/events/address.h"
#include "probes/events/text.h"

namespace cmwatch {
namespace {

constexpr std::size_t kMaxOpen = 256;

std::string_view before(std::string_view text, std::string_view marker) { return text.substr(0, text.find(marker)); }

// What stands in `text` where `pattern` has `gap`.
std::optional<std::string_view> filling(std::string_view text, std::string_view pattern, std::string_view gap) {
  if (!contains(pattern, gap)) return text == pattern ? std::optional<std::string_view>("") : std::nullopt;
  const auto head = before(pattern, gap);
  const auto tail = after(pattern, gap);
  if (text.size() < head.size() + tail.size() || !text.starts_with(head) || !text.ends_with(tail)) return std::nullopt;
  return text.substr(head.size(), text.size() - head.size() - tail.size());
}

// "local_device (sends_stuck, suspected)"
std::optional<Fault> fault_named(std::string_view verdict) {
  const auto inside = until_any(after(verdict, "("), ")");
  const auto cause = from_name<FaultCause>(until_any(inside, ","));
  if (!cause) return std::nullopt;
  return Fault{.cause = *cause,
               .certainty = contains(inside, ", suspected") ? Certainty::suspected : Certainty::observed};
}

void read_summary(std::string_view summary, Fault& fault) {
  const std::string pattern =
      Fault{.cause = fault.cause, .device = "<device>", .peer = "<peer>", .target = "<target>"}.summary();
  const auto named = [&](std::string_view gap) {
    const auto name = filling(summary, pattern, gap).value_or("");
    return name.starts_with("the ") ? std::string_view() : name;
  };
  // Release 0.1.0 worded this one otherwise.
  if (const auto device = filling(summary, "The link of {} is down.", "{}"))
    return read_summary("The link of " + std::string(*device) + " went down.", fault);
  fault.device = before(named("<device>"), " port ");
  fault.port = leading_number<std::uint8_t>(after(named("<device>"), " port ")).value_or(0);
  fault.target = named("<target>");
  fault.peer = fault.blame() == Blame::peer_application ? host_of(fault.target) : named("<peer>");
}

// The sentence after `label`, without its full stop.
std::string_view sentence_after(std::string_view text, std::string_view label) {
  auto sentence = after(text, label);
  for (const std::string_view next : {". In all: ", ". It hit ", ". Hits: ", ". Next: "})
    sentence = before(sentence, next);
  return sentence.substr(0, sentence.size() - (sentence.ends_with('.') ? 1 : 0));
}

void add_owners(std::string_view list, Fault& fault) {
  for (list = before(list, " and "); !list.empty();) fault.owners.emplace(trim(take_until(list, ',')), 0);
}

bool read_headline(std::string_view headline, Finding& finding) {
  finding.incoming = headline.ends_with(" (incoming)");
  headline = before(headline, " (incoming)");
  const auto is = [&](FindingKind kind, std::string_view about) {
    finding.kind = kind;
    finding.about = about;
    return true;
  };
  if (headline.ends_with(" went down") || headline == "device failed") return is(FindingKind::port_down, headline);
  if (contains(headline, " lost from ")) return is(FindingKind::events_lost, headline);
  // Release 0.1.0 said so of any silence.
  if (const auto peer = filling(headline, "peer {} is down", "{}")) return is(FindingKind::peer_down, *peer);
  // "connect failed" before "{} failed".
  for (const bool has_gap : {false, true}) {
    for (const auto kind : all<FindingKind>()) {
      const std::string pattern = Finding{.kind = kind, .about = "{}"}.what();
      if (pattern == "{}" || contains(pattern, "{}") != has_gap) continue;
      if (const auto about = filling(headline, pattern, "{}")) return is(kind, *about);
    }
  }
  return false;
}

// "SOURCE -> DESTINATION device=NAME owner=OWNER" or "device=NAME"
Subject subject_in(std::string_view text) {
  const auto known = [](std::string_view word) { return word == "?" || word == "unknown" ? "" : printable(word, 128); };
  const auto owner = after(text, " owner=");
  return {.source = known(contains(text, " -> ") ? before(text, " -> ") : ""),
          .destination = known(until_any(after(text, " -> "), " ")),
          .device = known(until_any(after(text, "device="), " ")),
          .owner = {.pid = leading_number<std::uint32_t>(after(owner, "[")).value_or(0),
                    .process = known(before(before(owner, " (kernel)"), "[")),
                    .workload = known(after(owner, contains(owner, " (kernel)") ? " (kernel) " : "] "))}};
}

}  // namespace

void AgentLog::read(std::string_view message) {
  // A recording of this host tells it all again.
  const Authority& authority = ledger_.authority();
  if (authority.at(Source::tracefs, ledger_.time()) || authority.at(Source::lttng, ledger_.time())) return;
  const auto fault_text = before(after(message, ": "), " [fault ");
  if (message.starts_with("fault: ")) return open_fault(fault_text);
  if (message.starts_with("fault ended: ") || message.starts_with("fault went stale: ")) return end_fault(fault_text);
  if (message.starts_with("suppressed ")) return read_suppressed(after(message, " "));
  read_finding(message);
}

// "VERDICT: SUMMARY. Evidence: SENTENCE. Hits: OWNERS. Next: CHECK"
void AgentLog::open_fault(std::string_view text) {
  auto fault = fault_named(text);
  if (!fault || open_.size() >= kMaxOpen) return ledger_.anomaly(fault ? Anomaly::fault_dropped : Anomaly::bad_value);
  read_summary(before(before(before(after(text, "): "), " Evidence: "), " Hits: "), " Next: "), *fault);
  fault->begin = ledger_.time();
  fault->advice = after(text, " Next: ");
  fault->evidence = {std::string(sentence_after(text, " Evidence: "))};
  add_owners(sentence_after(text, " Hits: "), *fault);
  open_.push_back(std::move(*fault));
}

// "VERDICT at PLACE[, after DURATION]: ENDING. In all: 3 KIND, 1 KIND. It hit OWNERS."
void AgentLog::end_fault(std::string_view text) {
  auto fault = fault_named(text);
  if (!fault) return ledger_.anomaly(Anomaly::bad_value);
  const auto head = before(text, ": ");
  const std::string place(after(before(head, ", after "), ") at "));
  const Nanos length = parse_duration(after(head, ", after ")).value_or(0);
  const auto opened = std::find_if(open_.begin(), open_.end(), [&](const Fault& f) {
    const bool is_unplaced = f.target.empty() && f.peer.empty() && f.device.empty();
    return f.cause == fault->cause && (is_unplaced || f.target == place || f.peer == place || f.device == place);
  });
  const Certainty certainty = fault->certainty;
  if (opened != open_.end()) {
    fault = std::move(*opened);
    open_.erase(opened);
  } else {
    const Blame blame = fault->blame();
    (blame == Blame::peer_or_path       ? fault->peer
     : blame == Blame::peer_application ? fault->target
                                        : fault->device) = place;
    fault->begin = std::max<Nanos>(ledger_.time() - length, 0);
  }
  fault->certainty = certainty;
  // The line is written a while after the end.
  fault->end = std::clamp(fault->begin + length, fault->begin, std::max(fault->begin, ledger_.time()));
  fault->ending = sentence_after(text, ": ");
  for (auto effects = sentence_after(text, " In all: "); !effects.empty();) {
    const auto item = trim(take_until(effects, ','));
    if (const auto kind = from_name<FindingKind>(after(item, " ")))
      fault->effects[*kind] = leading_number<std::uint32_t>(item).value_or(0);
  }
  add_owners(sentence_after(text, " It hit "), *fault);
  retell(*fault);
}

// One fact for the fault, and one for each of its owners and kinds of effect.
void AgentLog::retell(const Fault& fault) {
  FactWriter& writer = ledger_.writer();
  Fact told = writer.about(
      FactKind::retold,
      {.destination = fault.target.empty() ? fault.peer : fault.target, .device = fault.device, .port = fault.port});
  if (fault.certainty == Certainty::suspected) told.grade = Grade::inferred;
  told.detail = fault.cause;
  told.status = !fault.end ? kStillActive : fault.ending.starts_with("no more evidence") ? kWentStale : 0;
  told.value = static_cast<std::int64_t>(ledger_.next_serial());
  told.begin = told.known = fault.begin;
  told.last = fault.end.value_or(fault.begin);
  told.ending = fault.ending;
  Fact part = told;
  told.words = fault.evidence.empty() ? "" : fault.evidence.front();
  told.advice = fault.advice;
  writer.state(std::move(told));
  for (const auto& [owner, count] : fault.owners) {
    part.owner = subject_in(" owner=" + owner).owner;
    writer.state(part);
  }
  part.owner = {};
  for (const auto& [kind, count] : fault.effects) {
    part.finding = kind;
    part.count = count;
    writer.state(part);
  }
}

// "HEADLINE: [SUBJECT: ]REASON. Next: CHECK"
void AgentLog::read_finding(std::string_view text) {
  Finding finding{.next_check = std::string(after(text, ". Next: "))};
  if (!read_headline(before(text, ": "), finding)) return ledger_.anomaly(Anomaly::bad_value);
  auto rest = before(after(text, ": "), ". Next: ");
  Subject subject;
  if (const auto head = before(rest, ": "); contains(head, "device=")) {
    subject = subject_in(head);
    rest = after(rest, ": ");
  }
  finding.reason = rest;
  finding.cause = name(finding.kind);
  if (finding.kind == FindingKind::rejected) finding.cause = name(from_name<RejectReason>(until_any(rest, " ")));
  if (finding.kind == FindingKind::destroy_timeout) {
    finding.cause = name(contains(rest, "never acknowledged") ? Cause::unacked_events : Cause::kernel);
  }
  report(subject, std::move(finding));
}

// "12 more of kind KIND"
void AgentLog::read_suppressed(std::string_view text) {
  const auto kind = from_name<FindingKind>(until_any(after(text, " of kind "), ":; "));
  if (!kind) return ledger_.anomaly(Anomaly::bad_value);
  report({},
         {.kind = *kind, .about = "something", .cause = "not_printed", .reason = "the agent left these out of its log"},
         leading_number<std::uint32_t>(text).value_or(0));
}

void AgentLog::report(const Subject& subject, Finding words, std::uint64_t lines) {
  using enum FindingKind;
  Finding finding = ledger_.finding(FactKind::notice, subject, std::move(words));
  finding.fact.count = lines;
  const bool of_kernel = finding.kind == destroy_timeout || finding.kind == hung_task || finding.kind == task_blocked ||
                         subject.owner.is_kernel();
  if ((of_kernel && kernel_spoke_) || !ledger_.admits(subject)) return;

  finding.origin = Origin::log;
  finding.lower_bound = true;  // the log may end before its next summary
  const auto device = ledger_.labels().device(subject.device);
  const auto count = static_cast<double>(finding.count());
  MetricSet& metrics = ledger_.metrics();
  metrics.add(Metric::findings, {finding.kind}, count);
  if (finding.kind == destroy_timeout) {
    metrics.add(Metric::destroy_timeouts, {device, from_name<Cause>(finding.cause).value_or(Cause::kernel)}, count);
  } else if (const auto outcome = from_name<Outcome>(name(finding.kind))) {
    metrics.add(Metric::connects, {device, finding.incoming ? Side::passive : Side::active, *outcome}, count);
  }
  ledger_.observer().on_finding(finding);
}

void AgentLog::finish() {
  for (const Fault& fault : std::exchange(open_, {})) retell(fault);
}

}  // namespace cmwatch
