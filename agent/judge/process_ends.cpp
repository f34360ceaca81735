#include "agent/judge/process_ends.h"

#include <sys/wait.h>

#include "agent/judge/causes.h"
#include "probes/events/text.h"

namespace cmwatch {
namespace {

using rules::kClockSkew;
using rules::kLongestWait;

// A launcher or a scheduler signals all of a job's processes within this.
constexpr Nanos kStopsTogether = 2 * kSecond;

int signal_of(const Fact& end) { return end.status > 0 && WIFSIGNALED(end.status) ? WTERMSIG(end.status) : 0; }
bool is_end(const FactRef& ref) { return ref->kind == FactKind::process_ended; }
bool is_of_process(const FactRef& ref) { return rules::is_data_plane(ref->kind) && !ref->owner.is_kernel(); }

// Lines without times that can be compared are still in order.
bool goes_by_order(const FactRef& a, const FactRef& b) {
  return (a.at.time == 0 || b.at.time == 0) && a->owner.is_program && b->owner.is_program;
}

bool is_stopped(const JudgeState& state, const FactRef& end) {
  // A program that catches its launcher's signal exits as if it had failed.
  const auto is_earlier_stop = [&](const FactRef& other) {
    return is_end(other) && other->is_from_log() && other->is(KilledBy::launcher) && other->order < end->order;
  };
  if (end->is_from_log() && !end->reason && signal_of(*end) == 0 &&
      state.of_job(end.at.job).any(end->last - rules::kUnnamedDevice, end->last + kStopsTogether, is_earlier_stop))
    return true;
  return was_stopped(*end, [&](const auto& test) {
    return state.of_job(end.at.job)
        .any(end->last - kStopsTogether, end->last + kStopsTogether,
             [&](const FactRef& other) { return is_end(other) && test(*other); });
  });
}

// A counter is read up to two seconds after the failure, so this goes by the failure's earliest time.
bool had_failed(const JudgeState& state, const FactRef& end) {
  const bool is_timed = end.at.time != 0;
  return state.ends_and_failures(*end.at.host)
      .any(
          is_timed ? end->begin - rules::kLongestHang : -kLatestTime,
          is_timed ? end->last + rules::kSpread : kLatestTime, [&](const FactRef& own) {
            if (is_end(own) || own->owner.is_kernel() || !may_be_same_job(own.at, end.at)) return false;
            if (!is_timed || own.at.time == 0 || (own->is_from_log() && end->is_from_log() && own->known == end->known))
              return !own->is_from_log() || !end->is_from_log() || own->order < end->order;
            // A launcher's line has its own host's time.
            const bool may_be_early = end->is_from_log() && own->is_from_log() && !killed_by_signal(*end);
            if (own->begin > end->last + (may_be_early ? kStopsTogether : 0)) return false;
            if (!own->lost_device()) return own.at.process == end.at.process || own->last >= end->begin - kLongestWait;
            // A job rides out a short loss of its link.
            return std::ranges::any_of(state.on_host(*end.at.host, own->known - kSecond, own->known),
                                       [&](const FactRef* outage) {
                                         return own->is((*outage)->kind) &&
                                                ((*outage)->open || (*outage)->last >= end->last - rules::kLastRetry);
                                       });
          });
}

// When the QP that failed was connected, at the earliest; or the end of time, if that is not known.
Nanos connected_at(const PlacedFact& failure) {
  if (failure->age != 0) return failure->known - failure->age;
  Nanos connected = kLatestTime;
  if (failure.process == nullptr || !rules::is_data_plane(failure->kind)) return connected;
  for (const Fact* setup : failure.process->connections) {
    if (setup->kind == FactKind::connected_with) connected = std::min(connected, setup->begin);
  }
  return connected;
}

// When a QP that failed had begun to wait, at the latest. Its process may have ended before the counter was read.
struct Waiting {
  Nanos failed = 0;
  Nanos since = 0;
  Nanos earliest = -kLatestTime;  // before which no end is the cause, since the QP was not connected
};

Waiting waiting_of(const JudgeState& state, const FactRef& failure) {
  Waiting waiting{failure->known};
  state.ends_and_failures(*failure.at.host).each(failure->begin, failure->known, [&](const FactRef& own) {
    const auto is_listed = [&](const OwnedQps& owned) { return owned.owner.pid == own->owner.pid; };
    if (is_end(own) && own.at.time != 0 &&
        (own.at.process == failure.at.process || std::ranges::any_of(failure->listed(), is_listed)))
      waiting.failed = std::min(waiting.failed, own->last);
  });
  // The first of its tries may have been nearly over, and a driver's timer may be short.
  waiting.since = waiting.failed - (failure->retry_time != 0 ? failure->retry_time * 7 / 10 : rules::kUsualRetries);
  waiting.earliest = failure->known - rules::longest_wait(*failure);
  const Nanos connected = connected_at(failure.at);
  if (connected <= failure->known) waiting.earliest = std::max(waiting.earliest, connected - kSecond);
  return waiting;
}

// Nothing else in the job ended first, so the one host's clock may be fast.
bool may_have_fast_clock(const JudgeState& state, const FactRef& end, const FactRef& failure) {
  if (end->is_from_log() || end.at.host->has_checked_clock || end.at.job != failure.at.job || failure.at.is_ambiguous())
    return false;
  return !state.of_job(end.at.job).any(failure->begin, end->last - kStopsTogether, is_end);
}

bool precedes(const JudgeState& state, const FactRef& end, const FactRef& failure, const Waiting& waiting) {
  // A launcher's line is written whenever it notices.
  if ((end->is_from_log() && end->is(KilledBy::launcher)) || !may_be_same_job(end.at, failure.at)) return false;
  if (end.at.time == 0 || failure.at.time == 0)
    return !end.is_victim || !goes_by_order(end, failure) || &end < &failure;
  if (end->last < waiting.earliest) return false;
  if (end->begin <= waiting.since) return true;
  if (end.is_victim) return false;
  if (!killed_by_signal(*end) || is_stopped(state, end))
    return failure->retry_time == 0 && end->begin <= failure->begin;
  // No launcher sends the others, so they need not come before the end of the process that met the failure.
  const bool may_be_launchers = signal_of(*end) == SIGKILL && !end->is(KilledBy::oom_killer);
  return end->begin <= waiting.failed + (may_be_launchers ? 0 : kClockSkew) || may_have_fast_clock(state, end, failure);
}

template <typename Visit>
bool any_at(const JudgeState& state, const FactRef& failure, const Target& target, const Waiting& waiting,
            Visit visit) {
  const bool is_timed = failure.at.time != 0;
  return state.ends_and_failures(*target.port->host)
      .any(is_timed ? waiting.earliest : -kLatestTime, is_timed ? failure->known + kLongestWait : kLatestTime, visit);
}

bool is_other_end(const FactRef& end, const FactRef& failure, const Target& target) {
  const bool is_on_other_port = end->status == kOnlyClosedQps && !may_be_same(end->device, target.port->device);
  const Process* paired = failure.at.process_at(target);
  return is_end(end) && !is_on_other_port && (paired == nullptr || paired == end.at.process || end->is_from_log());
}

// Whether the QP's other end was gone, or in error, by the time that it began to wait.
bool was_gone(const JudgeState& state, const FactRef& failure, const Target& target, const Waiting& waiting,
              bool job_had_failed) {
  const bool job_has_ends = !state.of_kind(FactKind::process_ended).empty();
  return any_at(state, failure, target, waiting, [&](const FactRef& theirs) {
    if (is_end(theirs)) return is_other_end(theirs, failure, target) && precedes(state, theirs, failure, waiting);
    if (theirs->lost_device() || &theirs == &failure || !may_be_same_job(theirs.at, failure.at)) return false;
    const bool leads_here = theirs.at.targets.size() == 1 && theirs.at.targets.front().port->host == failure.at.host;
    if (goes_by_order(theirs, failure)) return !leads_here && job_had_failed && &theirs < &failure;
    if (theirs.at.time == 0 || failure.at.time == 0) return !leads_here;
    // A rank may keep its QPs after an error, and then a log tells of no end.
    return theirs->known <= waiting.since &&
           (leads_here || ((!theirs->owner.is_program || job_has_ends) &&
                           !target.port->host->saw(sight::kQps, waiting.since, waiting.since)));
  });
}

// For each peer, the hosts whose logs say that they lost it.
std::map<const Host*, std::set<const Host*>> witnesses_in_logs(JudgeState& state) {
  std::map<const Host*, std::set<const Host*>> witnesses;
  for (const FactRef& ref : state.all()) {
    if (is_of_process(ref) && ref->owner.is_program && ref.at.targets.size() == 1)
      witnesses[ref.at.targets.front().port->host].insert(ref.at.host);
  }
  return witnesses;
}

// The end that began it all: the job's earliest bad one, or else the earliest at the QP's other end.
FactRef* first_end(const JudgeState& state, const FactRef& failure) {
  const Waiting waiting = waiting_of(state, failure);
  FactRef* first = nullptr;
  const auto rank = [&](const FactRef& end) {
    const Nanos head_start = end->status == kOnlyClosedQps                       ? -kClockSkew
                             : killed_by_signal(*end) && !is_stopped(state, end) ? kStopsTogether
                                                                                 : 0;
    return std::tuple(!ended_badly(*end), end->last - head_start, !killed_by_signal(*end), end->is_from_log(),
                      end->order);
  };
  const auto offer = [&](FactRef& end) {
    if (end.verdict == nullptr && !end.is_victim && (first == nullptr || rank(end) < rank(*first)) &&
        precedes(state, end, failure, waiting))
      first = &end;
    return false;
  };
  const bool is_timed = failure.at.time != 0;
  state.of_job(failure.at.job)
      .any(is_timed ? waiting.earliest : -kLatestTime, is_timed ? waiting.failed : kLatestTime, [&](FactRef& end) {
        if (is_end(end) && ended_badly(*end) && end->grade < Grade::inferred && end.at.process != failure.at.process)
          offer(end);
        return first != nullptr && end.at.time > first->at.time + kClockSkew;
      });
  for (const Target& target : first == nullptr ? std::span(failure.at.targets) : std::span<const Target>())
    any_at(state, failure, target, waiting,
           [&](FactRef& end) { return is_other_end(end, failure, target) && offer(end); });
  return first;
}

// A launcher kills the other ranks when one fails.
bool comes_after_a_failure(const JudgeState& state, const FactRef& end) {
  return end.at.time != 0 &&
         state.of_job(end.at.job).any(end->last - kLongestWait, end->last + kClockSkew, [&](const FactRef& ref) {
           const bool is_first = !ref.follows && (!ref.at.targets.empty() || ref->known < end->begin);
           return ref.at.time != 0 && is_of_process(ref) && is_first && ref->begin <= end->last + kStopsTogether;
         });
}

// A job's last message may go to a rank that has already left. If all who were in it then exit well, nothing failed.
bool all_exit_well(const JudgeState& state) {
  return std::ranges::all_of(state.taken, [&](const FactRef* ref) {
    return state.ends_and_failures(*ref->at.host).any((*ref)->begin, kLatestTime, [&](const FactRef& end) {
      return is_end(end) && end->status == 0 && !end->reason && end.at.process == ref->at.process;
    });
  });
}

void blame_process(JudgeState& state, Verdict& verdict, FactRef& end, FactRefs failures) {
  verdict.cause = FaultCause::process_ended;
  for (FactRef* failure : failures) {
    const Target* direct = failure->at.target_on(*end.at.host);
    const bool leads_there = direct != nullptr;
    if (failure->is_free() && (leads_there || verdict.evidence.empty())) state.take_evidence(verdict, *failure);
    if (leads_there && verdict.peer.empty()) verdict.peer = direct->port->address;
  }
  // A program aborts or exits by itself when its QP fails, so that proves something only where we would have seen the
  // failure.
  const bool was_watched = end.at.host->saw(sight::kQps, end->last - rules::kLastRetry, end->last + kStopsTogether);
  const bool is_late = end.at.time != 0 && verdict.known != 0 && end->begin > verdict.known + kClockSkew;
  const bool is_proven = killed_by_signal(*end) || was_watched || end->reason;
  verdict.certainty = end->status != kOnlyClosedQps && end->grade < Grade::inferred && is_proven && !is_late
                          ? Certainty::observed
                          : Certainty::suspected;
  verdict.culprits = {{.host = end->host, .address = verdict.peer, .process = end->owner}};
  verdict.target = describe_process(*end);
  verdict.reasons.push_back(verdict.target + " " + describe_end(*end) +
                            ", and no QP of its own is known to have failed before");
  if (is_late)
    verdict.caveat = "By its own clock, " + end.at.host->text() + "'s process ended " +
                     format_duration(end->last - verdict.known) +
                     " after the QPs that led to it failed. Its clock is taken to be fast: check it.";
  if (end.at.time != 0) verdict.begin = std::min(verdict.begin, end->last);
  verdict.evidence.insert(verdict.evidence.begin(), end.at.fact);
  end.verdict = &verdict;
  state.taken.push_back(&end);
  verdict.is_harmless = is_stopped(state, end) || all_exit_well(state);
}

}  // namespace

bool killed_by_signal(const Fact& end) {
  return signal_of(end) != 0 && signal_of(end) != SIGABRT && !end.is(KilledBy::launcher);
}

bool ended_badly(const Fact& end) { return end.status > 0 || end.reason; }

bool was_stopped(const Fact& end, const std::function<bool(const std::function<bool(const Fact&)>&)>& any_end_of_job) {
  if (end.reason) return end.reason >= EndReason::time_limit;
  if (end.is(KilledBy::launcher)) return true;
  const int signal = signal_of(end);
  const bool was_asked_to = signal == SIGTERM || signal == SIGINT || signal == SIGHUP;
  // The sender of a signal is not always seen.
  return (signal == 0 || was_asked_to) && any_end_of_job([&](const Fact& other) {
           if (&other == &end || std::abs(other.last - end.last) > kStopsTogether) return false;
           if (end.status == kOnlyClosedQps)
             return other.is(KilledBy::launcher) && other.host == end.host && other.owner == end.owner;
           const bool is_launchers = other.is(KilledBy::launcher) && other.last < end.last + kStopsTogether / 4;
           return other.status == end.status && (was_asked_to || is_launchers);
         });
}

const Fact* proof_of_outage(const PlacedFact& failure, const Target& target) {
  const Host& host = *target.port->host;
  const Nanos earliest = failure->known - rules::longest_wait(*failure.fact);
  if (failure.time == 0 || &host == failure.host ||
      !host.may_have_gone_down_after(std::min(earliest, failure->begin - kSecond)))
    return nullptr;
  // A host can be back before the retries have run out. Then the QP must be known to be older than its boot.
  const Nanos connected = std::max(connected_at(failure), earliest);
  const Nanos up_at = std::min(later(connected, kClockSkew), failure->begin - kSecond);
  if (const Fact* boot = host.boot_after(up_at, failure->known)) return boot;
  return host.is_lost_by_scheduler && !host.was_up(failure->known) ? failure.fact : nullptr;
}

bool follows_a_kill(const JudgeState& state, const FactRef& failure) {
  const FactRef* end = failure.follows ? first_end(state, failure) : nullptr;
  return end != nullptr && killed_by_signal(**end);
}

void mark_what_follows(JudgeState& state) {
  for (FactRef* end : state.of_kind(FactKind::process_ended)) end->is_victim = had_failed(state, *end);
  std::map<std::size_t, std::pair<Nanos, Nanos>> troubled;  // each job's latest run of failures and bad ends
  std::set<std::size_t> ending;                             // the jobs of which a log has told an end
  std::map<const Process*, Nanos> first_failures;
  const auto witnesses = witnesses_in_logs(state);
  std::set<const Host*> troubled_hosts;  // so far
  // A log seldom says whose an address is. It may be that of any host that has failed, unless that host lost it too.
  const auto may_have_failed = [&](const Host& peer) {
    return !witnesses.contains(&peer) || !std::ranges::includes(witnesses.at(&peer), troubled_hosts);
  };
  for (FactRef& ref : state.all()) {
    if (!is_of_process(ref) && !(is_end(ref) && ended_badly(*ref))) continue;
    auto& [first, last] = troubled[ref.at.job];
    if (ref.at.time != 0 && ref.at.job != 0) {
      if (first == 0 || ref.at.time - last > rules::longest_wait(*ref)) first = ref.at.time;
      last = ref.at.time;
    }
    if (is_end(ref) && ref->owner.is_program) ending.insert(ref.at.job);
    if (!ref->is(KilledBy::launcher)) troubled_hosts.insert(ref.at.host);
    const auto is_down = [&](const Target& target) { return proof_of_outage(ref.at, target) != nullptr; };
    if (is_end(ref) || std::ranges::any_of(ref.at.targets, is_down)) continue;
    const Waiting waiting = waiting_of(state, ref);
    // A program that connects again after a failure of its own does not abort at one, so nor do its peers.
    const bool goes_on = ref.at.process != nullptr && ref->age != 0 &&
                         first_failures.try_emplace(ref.at.process, ref->known).first->second < connected_at(ref.at);
    const bool job_had_failed =
        !goes_on && (ref.at.time != 0 ? first != 0 && first <= waiting.since : ending.contains(ref.at.job));
    ref.follows = std::ranges::any_of(ref.at.targets, [&](const Target& target) {
      // Where we cannot see, a rank may have aborted.
      const Host& host = *target.port->host;
      const bool is_unseen = host.is_placed() ? host.is_absent : may_have_failed(host);
      return (job_had_failed && is_unseen) || was_gone(state, ref, target, waiting, job_had_failed);
    });
  }
}

Candidates ended_processes(JudgeState& state) {
  if (std::ranges::all_of(state.of_kind(FactKind::process_ended), &FactRef::is_victim)) return {};
  std::map<FactRef*, std::vector<FactRef*>> by_end;
  for (FactRef& ref : state.all()) {
    if (!ref.is_free() || !is_of_process(ref) || !(ref.follows || ref.at.targets.empty())) continue;
    if (FactRef* end = first_end(state, ref)) by_end[end].push_back(&ref);
  }
  Candidates candidates;
  for (auto& [key, list] : by_end) {
    FactRef& end = *key;
    if (comes_after_a_failure(state, end)) continue;
    const auto support = [&end, failures = list] {
      return Support{end.verdict == nullptr && std::ranges::any_of(failures, &FactRef::is_free) ? 1U : 0U};
    };
    candidates.push_back({support, [&state, &end, failures = std::move(list)](Verdict& verdict) {
                            blame_process(state, verdict, end, failures);
                          }});
  }
  return candidates;
}

}  // namespace cmwatch
