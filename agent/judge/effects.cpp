// What a verdict explains besides its evidence: what failed on and towards its port, what its jobs then met, and the
// lesser signs on the hosts that saw it.
#include "agent/judge/causes.h"

namespace cmwatch {
namespace {

using rules::kClockSkew;
using rules::kLastRetry;
using rules::kSpread;
using rules::Scope;

bool is_hang(FactKind kind) {
  return kind == FactKind::destroy_waits || kind == FactKind::destroy_waits_unseen || kind == FactKind::hang_symptom ||
         kind == FactKind::hung_task;
}

bool is_near(const Verdict& verdict, const FactRef& evidence, const FactRef& ref, Nanos before, Nanos after) {
  if (evidence.at.host != ref.at.host && (evidence.at.time == 0 || ref.at.time == 0)) return true;
  return ref->last >= verdict.begin - before && ref->begin - after <= until(verdict);
}

// Whether a port's fault, of which `first` is evidence, can have brought about a failure that crossed `device` there.
bool fits(const Verdict& outage, const FactRef& first, const Fact& fact, const Name& device, Nanos skew) {
  if (!may_be_same(outage.device, device)) return false;
  const bool is_unnamed = device.empty() && !outage.device.empty() && first.at.host->devices.size() != 1;
  if (is_unnamed && !is_hang(fact.kind) && fact.known > outage.known + rules::kUnnamedDevice) return false;
  // A request with no send completion may be stuck here, so it is charged to the stall for as long as it is repeated.
  const bool may_not_have_left =
      fact.kind == FactKind::unanswered && fact.grade == Grade::inferred && outage.cause == FaultCause::sends_stuck;
  const Nanos lead = fact.kind == FactKind::gid_changed ? rules::kUnnamedDevice
                     : may_not_have_left                ? rules::kUnseenRetries
                                                        : rules::row_for(first->kind)->lead;
  const bool is_retried = fact.finding == FindingKind::qp_failed || fact.finding == FindingKind::connection_lost;
  const Nanos lag = is_retried                            ? std::max(kLastRetry, fact.retry_time / 4)
                    : fact.kind == FactKind::hang_symptom ? rules::kUnnamedDevice
                                                          : 0;
  const auto within = [&](Nanos begin, Nanos end) {
    return (may_not_have_left ? fact.last : fact.known) + lead + skew >= begin && fact.begin - lag - skew <= end;
  };
  // Between its outages, a link that flaps works.
  if (outage.cause != FaultCause::flapping || fact.kind == FactKind::packets_lost)
    return within(outage.begin, until(outage));
  return std::ranges::any_of(outage.evidence, [&](const Fact* down) {
    return within(down->begin, down->open ? kLatestTime : down->last + kSecond);
  });
}

// The peer answered again before the outage began, so that did not bring it about.
bool was_over_before(const JudgeState& state, const FactRef& ref, Nanos begin) {
  const Fact* mended =
      rules::is_of_path(ref->kind) ? state.mending(*ref, rules::row_for(ref->kind)->ended_by) : nullptr;
  return mended != nullptr && ref.at.time != 0 && std::max(mended->known, ref->last) < begin;
}

void take_on_port(JudgeState& state, Verdict& verdict, const Verdict& outage, const FactRef& first) {
  for (FactRef* ref : state.on_host(*first.at.host, outage.begin - rules::kUnseenRetries)) {
    const Fact& fact = **ref;
    if (fact.known - kSpread > until(outage)) break;
    if (ref->verdict != nullptr || fact.boot != first->boot || !rules::may_follow_from_device(fact.kind)) continue;
    if ((first->grade == Grade::claimed && fact.owner != first->owner) || was_over_before(state, *ref, outage.begin))
      continue;
    if ((fact.kind == FactKind::uses_device && !fact.lost_device()) || fact.is(Cause::unacked_events)) continue;
    // A link that was down for a while had a fault of its own before it lacked a manager.
    if (outage.cause == FaultCause::no_manager && fact.kind == FactKind::link_down && fact.known >= outage.known)
      continue;
    if ((fact.port != 0 && outage.port != 0 && fact.port != outage.port) || !fits(outage, first, fact, fact.device, 0))
      continue;
    const bool is_state = sort_of(fact.kind) == FactSort::state;
    // `sends_stuck` stays active until the destroys that it blocked have returned.
    if (is_state && is_hang(fact.kind) && outage.cause == FaultCause::sends_stuck && fact.grade != Grade::claimed) {
      Episode hang;
      hang.add(*ref, nullptr);
      hang.time(verdict, state.moment_of(*ref));
    } else if (is_state && (fact.open ? kLatestTime : fact.last - kLastRetry) > until(outage)) {
      continue;  // it has outlasted this fault, and is one of its own
    }
    state.take_effect(verdict, *ref);
  }
}

// Direct evidence beats inference: the peer's own device failed, or its listener is full.
void take_towards(JudgeState& state, Verdict& verdict, const Verdict& outage, const FactRef& first,
                  std::set<std::string>& witnesses) {
  const bool is_dated = first.at.time != 0;
  const Host& host = *first.at.host;
  std::set<Name> devices = host.devices;
  for (const FactRef* own : devices.empty() ? state.on_host(host) : FactRefs()) devices.insert((*own)->device);
  state.towards(host).each(
      is_dated ? outage.begin - kSpread : -kLatestTime, is_dated ? later(until(outage), kSpread) : kLatestTime,
      [&](FactRef& ref) {
        const Nanos skew = ref.at.host == &host ? 0 : kClockSkew;
        if (!ref.is_free() || (is_dated && was_over_before(state, ref, outage.begin - skew))) return;
        const bool is_timed = is_dated && ref.at.time != 0;
        const auto is_hit = [&](const Target& target) {
          if (target.port->host != &host) return false;
          // Jobs keep to one rail, so a peer's device that is not known has our own's name, if its host has such a one.
          const Name& device =
              target.port->device.empty() && devices.contains(ref->device) ? ref->device : target.port->device;
          return is_timed ? fits(outage, first, *ref, device, skew) : may_be_same(outage.device, device);
        };
        const bool is_explained = outage.cause == FaultCause::backlog_full
                                      ? ref->kind == FactKind::unanswered && ref->service == first->service &&
                                            is_near(outage, first, ref, kClockSkew, kClockSkew)
                                      : std::ranges::any_of(ref.at.targets, is_hit);
        if (!is_explained) return;
        state.take_effect(verdict, ref);
        if (ref.at.host != &host) witnesses.insert(ref->host.text());
      });
}

void take_of_ports(JudgeState& state, Verdict& verdict) {
  const FactRef& first = *state.taken.front();
  const rules::Row* row = rules::row_for(first->kind);
  const bool of_device = row != nullptr && row->scope == Scope::device;
  std::set<std::string> witnesses;
  if (verdict.cause == FaultCause::switch_) {
    for (const FactRef* down : std::vector(state.taken)) {
      const Verdict outage{.cause = FaultCause::port_down,
                           .state = (*down)->open ? FaultState::active : FaultState::over,
                           .device = (*down)->device,
                           .port = (*down)->port,
                           .begin = (*down)->begin,
                           .known = (*down)->known,
                           .end = (*down)->last};
      take_on_port(state, verdict, outage, *down);
      take_towards(state, verdict, outage, *down, witnesses);
    }
    return;
  }
  if (of_device) take_on_port(state, verdict, verdict, first);
  if ((of_device && first->grade != Grade::claimed) || verdict.cause == FaultCause::backlog_full)
    take_towards(state, verdict, verdict, first, witnesses);
  if (!witnesses.empty()) verdict.reasons.push_back(list_of(witnesses) + " got no answer from it meanwhile");
}

// Whether the fact, as part of that verdict, is the end of its job's work.
bool is_fatal(const Verdict& verdict, const FactRef& ref) {
  if (ref.at.job == 0 || ref->grade == Grade::claimed || ref->owner.is_kernel()) return false;
  // A job rides out a short loss of its link.
  if (ref->lost_device()) return until(verdict) >= ref->known + rules::kUsualRetries;
  return ref->finding == FindingKind::qp_failed || ref->kind == FactKind::process_ended ||
         rules::is_data_plane(ref->kind) ||
         (ref->finding == FindingKind::call_failed && blame_of(verdict.cause) == Blame::local_setup &&
          ref->owner.is_program) ||
         (ref->is_from_log() && sort_of(ref->kind) == FactSort::state && stops_device(ref->kind));
}

// A job needs only one cause. Another needs a peer that may be gone, or direct evidence against the first.
bool is_part_of(const Verdict& verdict, const FactRef& failure) {
  if (failure->owner.is_kernel()) return failure.at.targets.empty();
  const bool is_inferred = blame_of(verdict.cause) >= Blame::path && verdict.cause != FaultCause::switch_;
  return std::ranges::all_of(failure.at.targets, [&](const Target& target) {
    const Host& peer = *target.port->host;
    if (peer.is_placed() || !failure->owner.is_program)
      return (is_inferred || verdict.cause == FaultCause::qp_failures) && peer.was_up(failure.at.time);
    // A log does not say whose the address is.
    return is_inferred || may_be_same(verdict.device, failure->device);
  });
}

// Its ranks abort or are stopped, the QPs that lead to those fail, and so on for as long as each follows another.
void take_of_job(JudgeState& state, Verdict& verdict, const FactRef& hit) {
  const bool is_timed = hit.at.time != 0;
  Nanos wait = rules::longest_wait(*hit);
  for (const Fact* fact : verdict.evidence) wait = std::max(wait, rules::longest_wait(*fact));
  Nanos last = hit->lost_device() ? std::min(until(verdict), hit->known + rules::kLongestWait) : hit->last;
  state.of_job(hit.at.job).any(is_timed ? hit->begin - kClockSkew : -kLatestTime, kLatestTime, [&](FactRef& ref) {
    if (is_timed && ref.at.time != 0 && ref->begin > last + std::max(rules::longest_wait(*ref), wait)) return true;
    const bool follows = ref->kind == FactKind::process_ended ||
                         (rules::is_data_plane(ref->kind) && (ref.follows || is_part_of(verdict, ref)));
    if (follows && ref.verdict == nullptr) state.take_effect(verdict, ref);
    if (ref.verdict == &verdict && ref.at.time != 0) last = std::max(last, ref->last);
    return false;
  });
}

// The first error is the evidence. What the job's other QPs and hosts then say is its effect.
void take_later_errors(JudgeState& state, Verdict& verdict, const FactRef& first, std::size_t job) {
  const bool is_timed = first.at.time != 0;
  state.of_job(job).each(
      is_timed ? verdict.begin - 2 * kSpread : -kLatestTime, is_timed ? later(until(verdict), kSpread) : kLatestTime,
      [&](FactRef& ref) {
        const rules::Row* row = rules::row_for(ref->kind);
        if (!ref.is_free() || row == nullptr || row->refuted != rules::Refuted::by_the_jobs_fault ||
            row->cause == verdict.cause)
          return;
        if (ref->kind == FactKind::remote_access && verdict.cause != FaultCause::access_violation) return;
        if (!is_near(verdict, first, ref, ref->kind == FactKind::qp_broke ? rules::kUsualRetries : kSpread, kSpread))
          return;
        state.take_effect(verdict, ref);
        // A request that is invalid need not have had a bad key: unequal MTUs look the same.
        if (verdict.cause == FaultCause::access_violation && ref->kind == FactKind::qp_broke)
          verdict.certainty = Certainty::suspected;
      });
}

void take_of_jobs(JudgeState& state, Verdict& verdict) {
  std::map<std::size_t, const FactRef*> first_hits;
  std::set<std::size_t> erring;
  for (const FactRef* ref : state.taken) {
    const Fact& fact = **ref;
    if (ref->at.job != 0 &&
        (fact.finding == FindingKind::qp_failed || fact.finding == FindingKind::connection_lost || fact.is_from_log()))
      erring.insert(ref->at.job);
    if (!is_fatal(verdict, *ref)) continue;
    const FactRef*& first = first_hits[ref->at.job];
    if (first == nullptr || fact.begin < (*first)->begin) first = ref;
  }
  for (const auto& [job, hit] : first_hits) {
    take_of_job(state, verdict, *hit);
    verdict.jobs.push_back(job);
    erring.insert(job);
  }
  for (const std::size_t job : erring) take_later_errors(state, verdict, *state.taken.front(), job);
}

// Whether a verdict on the host itself explains a fact there that is no evidence.
bool explains_on_host(const Verdict& verdict, const FactRef& evidence, const FactRef& ref) {
  const FaultCause cause = verdict.cause;
  const Blame blame = blame_of(cause);
  const auto near = [&](Nanos before, Nanos after) { return is_near(verdict, evidence, ref, before, after); };
  const rules::Row* row = rules::row_for(ref->kind);
  if (row != nullptr && row->refuted == rules::Refuted::by_a_local_fault)
    return (blame == Blame::local_device || blame == Blame::local_application) && near(kSpread, kSpread);
  if (!may_be_same(evidence->device, ref->device) || rules::row_for(evidence->kind)->scope == Scope::device)
    return false;
  if (ref->kind == FactKind::hang_symptom)
    return cause == (ref->is(Cause::unacked_events) ? FaultCause::unacked_event : FaultCause::destroy_hang) &&
           near(0, rules::kUnnamedDevice);
  if (ref->kind == FactKind::uses_device) return ref->is(evidence->kind) && near(kSecond, 0);
  if (ref->kind == FactKind::gid_changed) return blame == Blame::local_setup && near(rules::kUnnamedDevice, 0);
  return cause == FaultCause::backlog_full &&
         (ref->kind == FactKind::peer_symptom || ref->kind == FactKind::unanswered) &&
         ref->service == evidence->service && near(0, 0);
}

// Whether a verdict on a peer does.
bool explains_with_peer(const JudgeState& state, const Verdict& verdict, const FactRef& evidence, const FactRef& ref) {
  const auto near = [&](Nanos before, Nanos after) { return is_near(verdict, evidence, ref, before, after); };
  if (!may_be_same(evidence->device, ref->device)) return false;
  if (ref->kind == FactKind::mra_arrived)
    return verdict.cause == FaultCause::silent && ref->last >= verdict.known &&
           ref->known - verdict.known <= rules::kRace;
  if (ref->kind == FactKind::rejected_here)  // the other end of what our own client meets
    return verdict.cause == FaultCause::refused && evidence->service == ref->service && near(rules::kRace, 0);
  const bool of_peer = rules::is_of_path(evidence->kind) || evidence->finding == FindingKind::qp_failed ||
                       evidence->kind == FactKind::closed_early;
  if (!of_peer || (evidence->peer != ref->peer && ref->finding != FindingKind::retry_storm)) return false;
  if (ref->kind != FactKind::connection_ended) return near(0, kSecond);
  if (ref->is(CloseReason::silently)) return near(0, 0);
  const Fact* answer = state.success(FactKind::answered, *ref, ref->last, ref->order);
  return near(rules::kLostLately, 0) && (answer == nullptr || answer->begin >= verdict.known);
}

void take_symptoms(JudgeState& state, Verdict& verdict) {
  std::set<std::pair<const Host*, Address>> peers;
  std::set<const Host*> hosts;
  for (const FactRef* evidence : std::vector(state.taken)) {
    const Fact& fact = **evidence;
    const rules::Row* row = rules::row_for(fact.kind);
    if (row == nullptr) continue;
    const Host& host = *evidence->at.host;
    if (row->cause == verdict.cause && row->scope != Scope::path && row->scope != Scope::server &&
        hosts.insert(&host).second) {
      for (FactRef* ref : state.on_host(host, verdict.begin - kSpread, later(until(verdict), kSpread))) {
        if (ref->verdict == nullptr && explains_on_host(verdict, *evidence, *ref)) state.take_effect(verdict, *ref);
      }
    }
    for (const Address& peer : {fact.peer, Address()}) {
      if (row->scope == Scope::device || !peers.emplace(&host, peer).second) continue;
      for (FactRef* ref : state.symptoms(host, peer, verdict.begin - rules::kLostLately)) {
        if ((*ref)->begin - kSpread > until(verdict)) break;
        if (ref->verdict != nullptr || !explains_with_peer(state, verdict, *evidence, *ref)) continue;
        state.take_effect(verdict, *ref);
        if ((*ref)->kind == FactKind::mra_arrived) verdict.certainty = Certainty::suspected;
      }
    }
    // A QP that breaks takes the connection of the program at its other end with it.
    if (fact.kind != FactKind::qp_broke || evidence->at.targets.size() != 1 || fact.source.empty()) continue;
    for (FactRef* ref : state.on_host(*evidence->at.targets.front().port->host, fact.begin, fact.last + kLastRetry)) {
      if (ref->verdict == nullptr && (*ref)->kind == FactKind::connection_ended && (*ref)->peer == fact.source)
        state.take_effect(verdict, *ref);
    }
  }
}

// The agent that logged the same fault saw more than its host's log shows.
void take_logged_fault(JudgeState& state, Verdict& verdict) {
  for (FactRef* ref : state.of_kind(FactKind::retold)) {
    const Fact& fact = **ref;
    const auto cause = fact.get<FaultCause>().value_or(FaultCause::unexplained);
    const bool is_same = ref->verdict == nullptr && fact.host == verdict.host &&
                         blame_of(cause) == blame_of(verdict.cause) && may_be_same(verdict.device, fact.device) &&
                         (verdict.peer.empty() || fact.peer.empty() || verdict.peer == fact.peer) &&
                         verdict.begin - kSpread <= fact.last && fact.begin - kSpread <= until(verdict);
    if (!is_same) continue;
    ref->verdict = &verdict;
    if (cause == verdict.cause && fact.grade != Grade::inferred) verdict.certainty = Certainty::observed;
    if (!verdict.device.empty() || blame_of(cause) != Blame::local_device) continue;
    verdict.device = verdict.culprits.front().device = fact.device;
    verdict.port = fact.port;
  }
}

}  // namespace

void take_effects(JudgeState& state, Verdict& verdict) {
  if (state.taken.empty()) return;
  take_of_ports(state, verdict);
  take_of_jobs(state, verdict);
  take_symptoms(state, verdict);
  take_logged_fault(state, verdict);
}

}  // namespace cmwatch
