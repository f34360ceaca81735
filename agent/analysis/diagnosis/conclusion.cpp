#include "agent/analysis/diagnosis/conclusion.h"

#include <sys/wait.h>

#include <algorithm>

#include "agent/analysis/diagnosis/shared_causes.h"
#include "agent/analysis/diagnosis/wording.h"
#include "probes/events/text.h"
#include "probes/events/time_text.h"

namespace cmwatch {
namespace {

// A scheduler rounds its times to seconds, and an agent notes its sight at each tick.
constexpr Nanos kSlack = 3 * kSecond;

struct Watcher {
  std::vector<const Fact*> watches{};  // with sight of QPs
  Nanos last = 0;                      // of any
  bool has_agent = false;
  bool is_absent = false;

  // Without the job's times: from when it first had sight in the period, to when its input ends.
  bool saw(const AnalysisOptions& options, const Inquiry& inquiry) {
    std::erase_if(watches, [&](const Fact* watch) { return watch->last < options.since; });
    if (watches.empty()) return false;
    std::ranges::sort(watches, {}, &Fact::begin);
    auto [covered, until] = inquiry.job_ran.value_or(std::pair(watches.front()->begin, std::min(options.until, last)));
    if (inquiry.job_ran && watches.front()->begin > covered + kSlack) return false;
    Nanos reach = kSlack;
    for (const Fact* watch : watches) {
      if (watch->begin <= covered + reach && watch->last >= covered) covered = watch->last;
      if (covered == watch->last) reach = 0;
    }
    return watches.front()->begin <= options.until && covered >= until - kSlack;
  }
};

// Returns how many hosts are known from their logs alone.
std::size_t count_hosts(Conclusion& conclusion, Facts facts, const AnalysisOptions& options, const Inquiry& inquiry) {
  std::map<Name, Watcher> hosts;
  for (const Fact* fact : facts) {
    if (fact->kind == FactKind::agent_absent && fact->value == 0) hosts[fact->host].is_absent = true;
    if (fact->kind != FactKind::watched) continue;
    Watcher& host = hosts[fact->host];
    host.has_agent = host.has_agent || fact->status != 0 || fact->value != 0;
    if (fact->grade != Grade::logged) host.last = std::max(host.last, fact->last);
    if ((fact->status & sight::kQps) != 0) host.watches.push_back(fact);
  }
  std::size_t only_logged = 0;
  for (auto& [name, host] : hosts) {
    if (host.is_absent || (host.has_agent && !host.saw(options, inquiry))) {
      conclusion.blind.push_back(name.empty() ? "this host" : name.text());
    } else {
      ++conclusion.hosts_seen;
      only_logged += host.has_agent ? 0 : 1;
    }
  }
  return only_logged;
}

Answer outcome_of(const Fault& fault, const Conclusion& conclusion, const Verdict& verdict) {
  using enum FaultCause;
  if (fault.cause == flushed || fault.cause == unexplained || fault.cause == closed_early) return Answer::unknown;
  if (fault.cause == process_ended && fault.certainty == Certainty::suspected) return Answer::unknown;
  if (fault.cause == handler_deadlock || fault.cause == handler_stuck) return Answer::rdma_fault;
  if (fault.blame() == Blame::peer_application || fault.blame() == Blame::local_application) return Answer::application;
  // Its host is up, and could not tell us whether its process had ended first.
  const auto is_unheard = [&](const Entity& culprit) {
    return !culprit.was_down && std::ranges::count(conclusion.blind, culprit.host.text()) > 0;
  };
  return fault.cause == retry_exceeded && std::ranges::any_of(verdict.culprits, is_unheard) ? Answer::unknown
                                                                                            : Answer::rdma_fault;
}

// In the order of EndReason.
std::string describe_reason(const Fact& end) {
  constexpr std::array kWords{" raised an exception",
                              " crashed",
                              " aborted",
                              " ran out of GPU memory",
                              " ran out of memory",
                              " met a GPU error",
                              "The job reached its time limit",
                              "The job was cancelled",
                              "The job was pre-empted",
                              "The scheduler lost one of the job's nodes"};
  const std::string words = kWords[static_cast<std::size_t>(end.reason.value_or(EndReason{}))];
  return words.starts_with(' ') ? describe_process(end) + words : words;
}

// The verdict quotes it in full.
std::string describe_first(const Fact& fact) {
  if (fact.reason && !fact.words.empty()) return fact.words.text();
  if (fact.kind == FactKind::process_ended) return fact.subject().owner() + " " + describe_end(fact);
  std::string what(fact.kind == FactKind::retold ? name(to_enum<FaultCause>(fact.status)) : name(fact.kind));
  std::ranges::replace(what, '_', ' ');
  if (is_hang_state(fact.kind)) what = "a destroy hung";
  if (!fact.device.empty()) what += " on " + fact.device.text();
  if (!fact.peer.empty()) what += ", towards " + fact.peer.text();
  return fact.owner.empty() ? what : what + ", in " + fact.subject().owner();
}

// On a path, a QP that failed earlier comes first, though it says less of the cause.
const Fact& first_of(const Verdict& verdict) {
  const Fact* first = *std::ranges::min_element(verdict.evidence, {}, [](const Fact* fact) {
    return std::pair(fact->kind != FactKind::process_ended, fact->known);
  });
  for (const Fact* effect : verdict.effects) {
    const bool is_earlier = is_calendar_time(effect->known) && effect->known < first->known;
    if (blame_of(verdict.cause) == Blame::path && effect->finding == FindingKind::qp_failed && is_earlier)
      first = effect;
  }
  return *first;
}

void conclude_from(const Verdict& verdict, const Fault& fault, Conclusion& conclusion) {
  const Fact& first = first_of(verdict);
  const bool is_end = first.kind == FactKind::process_ended;
  conclusion.outcome = outcome_of(fault, conclusion, verdict);
  conclusion.reason = first.reason;
  if (first.reason && first.grade != Grade::inferred) conclusion.outcome = Answer::application;
  conclusion.summary =
      is_end ? (first.reason ? describe_reason(first) : describe_process(first) + " " + describe_end(first)) +
                   ", and the QPs that led to it then failed."
             : fault.summary();
  if (fault.state == FaultState::over && !is_end)
    conclusion.summary.insert(conclusion.summary.size() - 1, "; that is over");
  if (fault.certainty == Certainty::suspected) conclusion.summary += " That is a suspicion.";
  conclusion.first = {is_end                                   ? first.last
                      : sort_of(first.kind) == FactSort::state ? first.begin
                                                               : first.known,
                      first.host.text(), describe_first(first)};
  conclusion.culprits = fault.culprits;
  std::set<std::string> down;
  for (const Entity& culprit : verdict.culprits) {
    if (culprit.was_down) down.insert(culprit.host.text());
  }
  if (down.empty()) return;
  conclusion.summary = list_of(down) + " went down, and " +
                       (verdict.reasons.empty()                      ? ""
                        : contains(verdict.reasons.back(), "booted") ? "rebooted later."
                                                                     : "did not answer when asked.");
  conclusion.drain.assign(down.begin(), down.end());
}

// A job that died with no fault: the first of its processes that neither its launcher nor a person stopped.
const Fact* first_death(Facts facts, const AnalysisOptions& options) {
  const Fact* first = nullptr;
  const auto rank = [](const Fact* end) {
    return std::tuple(end->value != number(Ender::oom_killer), !is_struck(*end), end->is_from_log(), end->last,
                      end->order);
  };
  for (const Fact* end : facts) {
    if (end->kind != FactKind::process_ended) continue;
    if (end->reason && end->grade != Grade::inferred && is_selected(*end, options) &&
        (first == nullptr || !first->reason || end->last < first->last))
      first = end;
    if (end->status <= 0 || end->value == number(Ender::launcher) || (first != nullptr && first->reason)) continue;
    const int signal = WIFSIGNALED(end->status) ? WTERMSIG(end->status) : 0;
    const bool was_asked_to = signal == SIGTERM || signal == SIGINT || signal == SIGHUP;
    const bool is_of_job = contains(job_of(end->owner).text(), ":") || end->is_from_log();
    // The kernel's log tells of any process, and most have nothing to do with RDMA.
    const bool is_any = end->grade == Grade::inferred;
    if (!was_asked_to && !is_any && (signal != 0 || is_of_job) && is_selected(*end, options) &&
        (first == nullptr || rank(end) < rank(first)))
      first = end;
  }
  return first;
}

}  // namespace

Conclusion conclude(const Verdict* worst, std::span<const Fault> faults, Facts facts, const AnalysisOptions& options,
                    const Inquiry& inquiry) {
  Conclusion conclusion{.job = inquiry.job};
  const std::size_t only_logged = count_hosts(conclusion, facts, options, inquiry);
  const bool saw_all = conclusion.blind.empty() && only_logged == 0 && conclusion.hosts_seen > 0;
  const Fact* death = worst == nullptr ? first_death(facts, options) : nullptr;
  if (worst != nullptr) {
    conclude_from(*worst, faults.front(), conclusion);
    if (faults.size() > 1) conclusion.summary += " See below for " + counted(faults.size() - 1, "more fault") + ".";
  } else if (death != nullptr && death->reason) {
    const bool by_scheduler = death->value == number(Ender::launcher);
    const bool is_clear = saw_all && death->reason != EndReason::node_failure;
    conclusion.outcome = !by_scheduler ? Answer::application : is_clear ? Answer::no_rdma_fault : Answer::unknown;
    conclusion.reason = death->reason;
    conclusion.summary = describe_reason(*death) + ", and no RDMA fault is known to have come before.";
    conclusion.first = {death->last, by_scheduler ? "" : death->host.text(), describe_first(*death)};
    if (!by_scheduler && !(death->host.empty() && death->owner.pid == 0 && death->owner.workload.empty()))
      conclusion.culprits = {
          {.host = death->host.text(), .pid = death->owner.pid, .workload = death->owner.workload.text()}};
  } else if (death != nullptr) {
    // A program also aborts when its QP fails.
    conclusion.outcome = is_struck(*death) || saw_all ? Answer::application : Answer::unknown;
    conclusion.summary =
        describe_process(*death) + " " + describe_end(*death) + ", and no RDMA fault is known to have come before.";
    conclusion.first = {death->last, death->host.text(), describe_first(*death)};
    if (conclusion.outcome == Answer::application)
      conclusion.culprits = {
          {.host = death->host.text(), .pid = death->owner.pid, .workload = death->owner.workload.text()}};
  } else if (!conclusion.blind.empty()) {
    conclusion.summary = "No RDMA fault was seen, but " + list_of({conclusion.blind.begin(), conclusion.blind.end()}) +
                         " did not answer or could not see.";
  } else if (inquiry.skipped_input) {
    conclusion.summary = "No RDMA fault was found, but some of the input was skipped or not understood.";
  } else if (!saw_all) {
    const auto hung = std::ranges::find(facts, FactKind::collective_timed_out, &Fact::kind);
    conclusion.summary =
        hung != facts.end() && (*hung)->value == 1
            ? "Every rank timed out in the same collective, so none was late: suspect the network or its plugin."
        : hung != facts.end()
            ? "A collective timed out with no RDMA error in the logs, so look for a rank that was stuck."
            : "The input shows no RDMA fault, and only an agent's facts or recording can rule one out.";
  } else {
    conclusion.outcome = Answer::no_rdma_fault;
    conclusion.summary = "No RDMA fault was seen on " + counted(conclusion.hosts_seen, "host") + ".";
  }
  // A fault that is over counts only if it has ended connections, and is the answer.
  for (const Fault& fault : faults) {
    const bool did_harm = &fault == faults.data() && (fault.effects.contains(FindingKind::qp_failed) ||
                                                      fault.effects.contains(FindingKind::connection_lost));
    if (health_of(fault) < 2 || (fault.state != FaultState::active && !did_harm)) continue;
    const std::string host = fault.culprits.front().host.empty() ? "this host" : fault.culprits.front().host;
    if (std::ranges::count(conclusion.drain, host) == 0) conclusion.drain.push_back(host);
  }
  return conclusion;
}

}  // namespace cmwatch
