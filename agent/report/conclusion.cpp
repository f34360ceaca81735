#include "agent/report/conclusion.h"

#include <sys/wait.h>

#include <algorithm>

#include "agent/judge/process_ends.h"
#include "probes/events/text.h"
#include "probes/events/time_text.h"

namespace cmwatch {
namespace {

// A job that runs on for this long after a fault was not ended by it.
constexpr Nanos kSurvived = 20 * kSecond;

Answer outcome_of(const Verdict& verdict, const Proof& proof) {
  using enum FaultCause;
  const FaultCause cause = verdict.cause;
  const Fact& first = *verdict.evidence.front();
  if (cause == flushed || cause == unexplained || cause == closed_early || !verdict.candidates.empty())
    return Answer::unknown;
  if (cause == process_ended && verdict.certainty == Certainty::suspected &&
      (first.grade == Grade::inferred || !killed_by_signal(first)))
    return Answer::unknown;
  // A job that runs over TCP may have no adapter, or need none.
  if (cause == no_device && verdict.certainty == Certainty::suspected) return Answer::unknown;
  if (cause == handler_deadlock || cause == handler_stuck) return Answer::rdma_fault;
  if (blame_of(cause) == Blame::peer_application || blame_of(cause) == Blame::local_application)
    return Answer::application;
  // Its host may be up, and could not tell us whether its process had ended first.
  const auto is_unheard = [&](const Culprit& culprit) {
    return !culprit.was_down && !culprit.is_guess && proof.blind.contains(culprit.host.text());
  };
  return cause == retry_exceeded && std::ranges::any_of(verdict.culprits, is_unheard) ? Answer::unknown
                                                                                      : Answer::rdma_fault;
}

std::optional<EndReason> reason_of(const Fact& end) {
  if (end.reason) return end.reason;
  if (end.is(KilledBy::oom_killer)) return EndReason::host_memory;
  const int signal = end.status > 0 && WIFSIGNALED(end.status) ? WTERMSIG(end.status) : 0;
  if (signal == SIGABRT) return EndReason::abort;
  return signal == SIGSEGV || signal == SIGBUS || signal == SIGILL || signal == SIGFPE ? std::optional(EndReason::crash)
                                                                                       : std::nullopt;
}

// The verdict quotes it in full.
std::string describe_first(const Fact& fact) {
  if (fact.reason && !fact.words.empty()) return fact.words.text();
  if (fact.kind == FactKind::process_ended) return fact.owner.text() + " " + describe_end(fact);
  std::string what(fact.kind == FactKind::retold ? name(fact.get<FaultCause>()) : name(fact.kind));
  std::ranges::replace(what, '_', ' ');
  if (is_hang_state(fact.kind)) what = "a destroy hung";
  if (fact.kind == FactKind::connected_with) what = "a QP was connected";
  if (!fact.device.empty()) what += " on " + fact.device.text();
  if (!fact.peer.empty()) what += ", towards " + fact.peer.text();
  return fact.owner.empty() ? what : what + ", in " + fact.owner.text();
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

void conclude_from(const Verdict& verdict, const Fault& fault, const Proof& proof, Conclusion& conclusion) {
  const Fact& first = first_of(verdict);
  const bool is_end = verdict.cause == FaultCause::process_ended && first.kind == FactKind::process_ended;
  conclusion.outcome = outcome_of(verdict, proof);
  conclusion.summary =
      is_end ? describe_process(first) + " " + describe_end(first) + ", and the QPs that led to it then failed."
             : fault.summary();
  if (is_end) conclusion.reason = reason_of(first);
  if (fault.state == FaultState::over && !is_end)
    conclusion.summary.insert(conclusion.summary.size() - 1, "; that is over");
  if (fault.certainty == Certainty::suspected) conclusion.summary += " That is a suspicion.";
  conclusion.first = {is_end                                   ? first.last
                      : sort_of(first.kind) == FactSort::state ? first.begin
                                                               : first.known,
                      first.host.text(), describe_first(first)};
  if (first.progress) conclusion.first = {verdict.begin, "", "the stall began, then or before"};
  conclusion.culprits = fault.culprits;
  std::set<std::string> down;
  std::set<std::string> unheard;
  for (const Culprit& culprit : verdict.culprits) {
    if (culprit.was_down || culprit.is_guess) down.insert(culprit.host.text());
    if (const auto blind = proof.blind.find(culprit.host.text());
        blind != proof.blind.end() && fault.blame() == Blame::peer_or_path)
      unheard.insert(blind->first + " " + blind->second);
  }
  if (down.empty()) {
    if (unheard.size() == 1) conclusion.summary += " " + *unheard.begin() + ".";
    return;
  }
  conclusion.summary =
      list_of(down) + " went down, and " +
      (std::ranges::any_of(verdict.culprits, &Culprit::rebooted) ? "rebooted later." : "the scheduler lost it too.");
  if (std::ranges::any_of(verdict.culprits, &Culprit::is_guess))
    conclusion.summary +=
        " The job's QPs failed towards an address that no other host has, which is taken to be its own.";
  conclusion.reason = EndReason::node_failure;
}

// How the job ended, if no fault ended it.
struct JobEnding {
  const PlacedFact* death = nullptr;  // the first of its processes that neither its launcher nor a person stopped
  const PlacedFact* stop = nullptr;   // the first that one did
  std::vector<const PlacedFact*> ends{};
};

JobEnding find_ending(const Placed& placed, const AnalysisOptions& options) {
  JobEnding ending;
  for (const PlacedFact& end : placed.facts()) {
    // The kernel's log tells of any process, and most have nothing to do with RDMA.
    if (end->kind == FactKind::process_ended && end->grade != Grade::inferred &&
        (ended_badly(*end.fact) || end->is(KilledBy::launcher)) && is_selected(*end.fact, options))
      ending.ends.push_back(&end);
  }
  const auto rank = [](const Fact& end) {
    return std::tuple(!end.reason, !end.is(KilledBy::oom_killer) && !end.reason, !killed_by_signal(end) && !end.reason,
                      end.is_from_log(), end.last, end.order);
  };
  std::map<std::size_t, Nanos> stopped;  // each job's latest
  for (auto at = ending.ends.begin(); at != ending.ends.end(); ++at) {
    const PlacedFact& end = **at;
    const auto near = [&](const auto& test) {
      const auto is_mate = [&](const PlacedFact* other) { return other->job == end.job && test(*other->fact); };
      constexpr std::ptrdiff_t kNeighbours = 64;
      return std::any_of(at - std::min(at - ending.ends.begin(), kNeighbours),
                         at + std::min(ending.ends.end() - at, kNeighbours), is_mate);
    };
    const int signal = end->status > 0 && WIFSIGNALED(end->status) ? WTERMSIG(end->status) : 0;
    const bool was_asked_to = !end->reason && (signal == SIGTERM || signal == SIGINT || signal == SIGHUP);
    if (was_asked_to || was_stopped(*end.fact, near)) {
      if (ending.stop == nullptr || (end->reason && !(*ending.stop)->reason)) ending.stop = &end;
      if (!end->is_from_log()) stopped[end.job] = end->last;
      continue;
    }
    // What a stop leaves is killed some seconds later.
    const auto stop = stopped.find(end.job);
    const bool follows_stop = stop != stopped.end() && end->last - stop->second < rules::kLongestWait &&
                              (!killed_by_signal(*end.fact) || end->last - stop->second > rules::kClockSkew);
    const bool is_of_job = contains(job_of(end->owner).text(), ":") || end->is_from_log();
    if (!follows_stop && (signal != 0 || is_of_job) &&
        (ending.death == nullptr || rank(*end.fact) < rank(*ending.death->fact)))
      ending.death = &end;
  }
  // A log gives the scheduler's reason before the lines of those that it killed. An agent knows who died earlier.
  if (ending.stop != nullptr && (*ending.stop)->reason && ending.death != nullptr && !(*ending.death)->reason) {
    const PlacedFact& death = *ending.death;
    if (death->is_from_log() || !killed_by_signal(*death.fact) || death.time == 0 ||
        death.time + rules::kClockSkew > ending.stop->time)
      ending.death = nullptr;
  }
  return ending;
}

// A link that came back, or a call that was tried again, after which the job ran on until something else ended it.
bool was_survived(const Verdict& verdict, const Fault& fault, const JobEnding& ending) {
  const bool slows = fault.cause == FaultCause::lossy || only_degrades(fault.cause);
  const bool may_pass = fault.state == FaultState::over
                            ? fault.blame() == Blame::local_device || fault.cause == FaultCause::switch_ || slows
                            : fault.state == FaultState::stale && fault.cause == FaultCause::gpu_memory;
  const PlacedFact* end = ending.death != nullptr ? ending.death : ending.stop;
  if (!may_pass || end == nullptr || end->time == 0 || fault.effects.contains(FindingKind::qp_failed) ||
      fault.effects.contains(FindingKind::connection_lost))
    return false;
  // A job that was slow for long may have been ended for that.
  bool hit_it = false;
  verdict.for_each_fact([&](const Fact& fact) { hit_it = hit_it || job_of(fact.owner) == job_of((*end)->owner); });
  return hit_it &&
         (*ending.ends.front())->last > verdict.end + std::max(kSurvived, slows ? verdict.end - verdict.begin : 0);
}

void conclude_from_death(const JobEnding& ending, bool is_clear, Conclusion& conclusion) {
  const Fact& death = *ending.death->fact;
  // A program also aborts when its QP fails.
  conclusion.outcome = killed_by_signal(death) || death.reason || is_clear ? Answer::application : Answer::unknown;
  conclusion.reason = reason_of(death);
  conclusion.summary =
      describe_process(death) + " " + describe_end(death) + ", and no RDMA fault is known to have come before.";
  conclusion.first = {death.last, death.host.text(), describe_first(death)};
  if (!death.reason && conclusion.reason == EndReason::abort) {
    std::set<std::string> others;
    for (const PlacedFact* end : ending.ends) {
      if (end->job == ending.death->job && !(*end)->host.empty() && reason_of(*end->fact) != EndReason::abort &&
          end->host != ending.death->host)
        others.insert((*end)->host.text());
    }
    conclusion.summary += " A watchdog also aborts the ranks that only wait, so read the output of " +
                          (others.empty() ? "the other ranks" : "those that did not abort, on " + list_of(others)) +
                          " too.";
  } else if (conclusion.outcome == Answer::application &&
             !(death.host.empty() && death.owner.pid == 0 && death.owner.workload.empty())) {
    conclusion.culprits = {{.host = death.host, .process = death.owner}};
  }
}

// Why there is no all-clear.
std::string describe_doubt(const Placed& placed, const Proof& proof) {
  if (proof.clearance.may_be_hit)
    return "A QP failed on one of its hosts, and whose it was is not known: see the report without the filter.";
  if (!proof.blind.empty()) {
    const std::string& why = proof.blind.begin()->second;
    std::set<std::string> alike;
    for (const auto& [host, own] : proof.blind) {
      if (own == why) alike.insert(host);
    }
    const std::size_t others = proof.blind.size() - alike.size();
    return "No RDMA fault was seen, but " + (alike.size() > 1 ? "each of " : std::string()) + list_of(alike) + " " +
           why + (others > 0 ? ", and " + std::to_string(others) + " more could not vouch for that time." : ".");
  }
  if (!proof.clearance.is_input_whole)
    return "No RDMA fault was found, but some of the input was skipped or not understood.";
  if (!proof.clearance.is_seen && proof.clearance.hosts_with_agents > 0)
    return "What was asked about was not seen: no fact names it, so nothing can be said of it.";
  const auto hung =
      std::ranges::find(placed.facts(), FactKind::collective_timed_out, [](const PlacedFact& at) { return at->kind; });
  if (hung == placed.facts().end())
    return "The input shows no RDMA fault, and only an agent's facts or recording can rule one out.";
  return (*hung)->value == 1
             ? "Every rank had entered the collective that timed out, so none was late: suspect the network or its "
               "plugin."
             : "A collective timed out. The logs show no RDMA error, and not whether a rank was late or data was lost.";
}

void conclude_without_fault(const Placed& placed, const JobEnding& ending, const Proof& proof, const Inquiry& inquiry,
                            Conclusion& conclusion) {
  const bool is_clear = is_all_clear(proof.clearance);
  if (ending.death != nullptr) return conclude_from_death(ending, is_clear, conclusion);
  const Fact* stop = ending.stop != nullptr ? ending.stop->fact : nullptr;
  const bool is_logged = stop != nullptr && stop->reason;
  conclusion.reason = is_logged ? stop->reason : inquiry.reason();
  if (is_clear && conclusion.reason != EndReason::node_failure) conclusion.outcome = Answer::no_rdma_fault;
  conclusion.summary =
      is_clear ? "No RDMA fault was seen on " + counted(proof.hosts_seen, "host") + "." : describe_doubt(placed, proof);
  // Even a line that gives no reason is where to begin reading.
  if (is_logged || (stop != nullptr && stop->is_from_log()))
    conclusion.first = {stop->last, "", stop->words.empty() ? describe_first(*stop) : stop->words.text()};
  if (conclusion.reason) {
    const std::string ended = "The job " + describe_end({.reason = conclusion.reason});
    conclusion.summary = is_logged && proof.blind.empty() ? ended + ", and no RDMA fault is known to have come before."
                                                          : ended + ". " + conclusion.summary;
  } else if (stop != nullptr && !stop->is_from_log() && is_clear && contains(job_of(stop->owner).text(), ":")) {
    conclusion.summary += " " + job_of(stop->owner).text() + " was cancelled, or stopped by its launcher.";
  }
}

}  // namespace

Conclusion conclude(const Placed& placed, std::span<const Verdict* const> selected, std::span<const Fault> faults,
                    const Proof& proof, const AnalysisOptions& options, const Inquiry& inquiry) {
  Conclusion conclusion{.drain = proof.drain, .hosts_seen = proof.hosts_seen, .job = inquiry.job};
  for (const auto& [host, why] : proof.blind) conclusion.blind.push_back(host);
  const JobEnding ending = find_ending(placed, options);
  std::size_t worst = 0;
  while (worst < faults.size() && was_survived(*selected[worst], faults[worst], ending)) ++worst;
  if (worst < faults.size()) {
    conclude_from(*selected[worst], faults[worst], proof, conclusion);
    std::set<std::string> lost;
    for (const auto& [key, host] : placed.hosts()) {
      if (host.is_lost_by_scheduler && !conclusion.reason) lost.insert(host.text());
    }
    if (!lost.empty()) conclusion.summary += " The scheduler lost " + list_of(lost) + ".";
    if (faults.size() > 1) conclusion.summary += " See below for " + counted(faults.size() - 1, "more fault") + ".";
    return conclusion;
  }
  conclude_without_fault(placed, ending, proof, inquiry, conclusion);
  if (faults.empty()) return conclusion;
  if (conclusion.outcome == Answer::no_rdma_fault)
    conclusion.summary = "The job " +
                         (conclusion.reason ? describe_end({.reason = conclusion.reason})
                                            : "was cancelled, or stopped by its launcher") +
                         ".";
  conclusion.summary +=
      " It had run on after " + std::string(faults.size() > 1 ? "the faults" : "the fault") + " below.";
  return conclusion;
}

}  // namespace cmwatch
