// The part of Diagnosis that weighs what peers do and fail to do.
#include <algorithm>

#include "agent/analysis/diagnosis/diagnosis.h"
#include "agent/analysis/sweep.h"
#include "probes/events/address.h"
#include "probes/events/text.h"

namespace cmwatch {
namespace {

// A healthy peer answers the retry of a lost packet well within this.
constexpr Nanos kRetryGrace = 250 * kMillisecond;
constexpr Nanos kEarliestRetry = 4 * kSecond;
// The kernel goes on asking for over 100 s.
constexpr Nanos kUnseenRetries = 130 * kSecond;
// Two peers that dial each other settle it with a reject and a connection, this close together.
constexpr Nanos kRace = 3 * kSecond;
// A full backlog shows again only at the clients' next retry.
constexpr Nanos kBacklogRelapse = 7 * kSecond;
// Storage clients try again 10 s after they gave a connection up, and take as long to meet silence.
constexpr Nanos kLostLately = 45 * kSecond;
constexpr Nanos kWorkedLately = 300 * kSecond;
constexpr std::size_t kAttemptsForPeerDown = 3;
constexpr std::size_t kPeersForSharedCause = 3;
constexpr std::size_t kMaxWaiting = 4096;

bool is_this_host(const Subject& subject) {
  return !subject.source.empty() && host_of(subject.source) == host_of(subject.destination);
}

}  // namespace

void Diagnosis::device_works(const std::string& device) {
  worked_[ledger_.known_device_label(device)] = ledger_.time();
}

void Diagnosis::carries_traffic(const std::string& device) {
  device_works(device);
  std::map<std::string, Nanos> failing;
  book_.for_each([&](const OpenFault& fault) {
    if (fault.cause == FaultCause::retry_exceeded) failing.emplace(fault.device, fault.begin);
  });
  for (const auto& [other, since] : failing) weigh_spread({.subject = {.device = other}, .since = since}, false);
}

void Diagnosis::heard_request(const Subject& subject) {
  contacts_.at(std::string(host_of(subject.destination))).heard = ledger_.time();
}

void Diagnosis::answered(const Subject& subject, bool accepted) {
  const Nanos now = ledger_.time();
  const std::string_view peer = host_of(subject.destination);
  Contact& contact = contacts_.at(std::string(peer));
  contact.heard = contact.answered = now;
  device_works(subject.device);
  if (accepted) {
    contact.accepted = now;
    std::erase_if(refusals_, [&](const auto& item) {
      const Evidence& first = item.second.evidence;
      return item.first == subject.destination ||
             (first.suggests.cause == FaultCause::refused && host_of(item.first) == peer);
    });
  }
  book_.for_each([&](OpenFault& fault) {
    if (!fault.device.empty() && !subject.device.empty() && fault.device != subject.device) return;
    if (fault.cause == FaultCause::backlog_full) {
      if (fault.target == subject.source && fault.ending == kWentQuiet)
        book_.expect_end(fault, now, kBacklogRelapse, "the listener accepts again");
    } else if (scope_of(fault.cause) == Scope::peer) {
      if (fault.peer == peer) book_.end(fault, now, "the peer answers again");
    } else if (scope_of(fault.cause) == Scope::target) {
      if (accepted && fault.target == subject.destination) book_.end(fault, now, "the server accepts again");
    } else if (fault.holds.empty() && fault.peers.erase(std::string(peer)) > 0 && fault.peers.empty()) {
      book_.end(fault, now, "a connect got through");
    }
  });
}

void Diagnosis::retried(const Subject& subject, Nanos asked) {
  if (retries_.size() < kMaxWaiting && ledger_.selects(subject))
    retries_.push_back({subject, asked, ledger_.time() + kRetryGrace});
}

void Diagnosis::heard_mra(const std::string& device) {
  book_.for_each([&](OpenFault& fault) {
    if (fault.cause != FaultCause::silent || fault.device != device || ledger_.time() - fault.known > kRace) return;
    fault.certainty = Certainty::suspected;
    fault.add_evidence(
        "an MRA arrived just then: if it is this peer's, its kernel works and its server is slow to accept");
  });
}

bool Diagnosis::posts_are_hidden() const {
  const Authority& authority = ledger_.authority();
  return authority.now(Source::tracefs, ability::kSendCompletions) &&
         !authority.now(Source::tracefs, ability::kSendPosts);
}

// A device that works has completed the request, and its retry if that is overdue.
bool Diagnosis::may_not_have_left(const Evidence& evidence) const {
  const std::string_view device = ledger_.known_device_label(evidence.subject.device);
  const auto troubled = last_troubled_.find(device);
  if (troubled != last_troubled_.end() && troubled->second >= evidence.since) return true;
  if (evidence.suggests.certainty == Certainty::observed || !posts_are_hidden()) return false;
  const auto sent = last_sent_.find(device);
  const bool retry_overdue = ledger_.time() - evidence.since >= 2 * kEarliestRetry;
  return sent == last_sent_.end() || sent->second.time < evidence.since + (retry_overdue ? kEarliestRetry : 0);
}

bool Diagnosis::request_is_overdue(const std::string& device) const {
  const auto sent = last_sent_.find(ledger_.known_device_label(device));
  return posts_are_hidden() && sent != last_sent_.end() && sent->second.next_request <= ledger_.time() - kSendStall;
}

// A device that has never completed a CM message may be iWARP's, which sends none.
void Diagnosis::request_made(const std::string& device) {
  if (last_sent_.empty()) return;
  if (const auto sent = last_sent_.find(ledger_.known_device_label(device)); sent != last_sent_.end())
    sent->second.next_request = std::min(sent->second.next_request, ledger_.time());
}

// A request can also fail before it is posted, so another one counts only if this one's retry is missing too.
void Diagnosis::request_waits(const Subject& subject, Nanos asked) {
  if (!request_is_overdue(subject.device) || device_fault(subject, true) != nullptr) return;
  if (!may_not_have_left({{FaultCause::silent, Certainty::suspected}, subject, asked})) return;
  const Nanos since = last_sent_.at(ledger_.known_device_label(subject.device)).next_request;
  OpenFault* fault = open_or_join(
      {{FaultCause::sends_stuck, Certainty::suspected},
       subject,
       since,
       "the device has completed no send since a request " + format_duration(ledger_.time() - since) + " ago"});
  if (fault != nullptr) book_.expect_end(*fault, ledger_.time(), quiet_period_of(fault->cause), kWentQuiet);
}

OpenFault* Diagnosis::weigh_silence(const Evidence& evidence) {
  const Subject& subject = evidence.subject;
  if (evidence.suggests.cause == FaultCause::silent) {
    // A peer that has spoken since is slow.
    const Contact* contact =
        subject.destination.empty() ? nullptr : contacts_.find(std::string(host_of(subject.destination)));
    if (is_this_host(subject) || (contact != nullptr && contact->heard > evidence.since) || may_not_have_left(evidence))
      return nullptr;
    // The device may have stalled just after this request left.
    if (evidence.suggests.certainty == Certainty::suspected && request_is_overdue(subject.device)) return nullptr;
  }
  const OpenFault* before = same_fault(evidence.suggests.cause, subject);
  const bool was_observed = before != nullptr && before->certainty == Certainty::observed;
  OpenFault* fault = open_or_join(evidence);
  if (fault == nullptr) return nullptr;
  const bool retries_unseen = fault->certainty == Certainty::suspected && posts_are_hidden();
  book_.expect_end(*fault, ledger_.time(), retries_unseen ? kUnseenRetries : quiet_period_of(fault->cause), kWentQuiet);
  if (before == nullptr) adopt_lost(*fault);
  if (evidence.suggests.cause != FaultCause::silent || fault->certainty != Certainty::observed) return fault;
  if (fault->unanswered.size() < kAttemptsForPeerDown && fault->unanswered.insert(subject.source).second &&
      fault->unanswered.size() == kAttemptsForPeerDown) {
    report_peer_down(*fault, subject);
  }
  if (!was_observed) compare_with_other_peers(*fault);
  return fault;
}

void Diagnosis::adopt_lost(const OpenFault& silence) {
  const Contact* contact = contacts_.find(silence.peer);
  const Nanos since = std::max(ledger_.time() - kLostLately, contact != nullptr ? contact->answered : 0);
  for (Ended& ended : std::exchange(ended_, {})) {
    if (host_of(ended.subject.destination) != silence.peer) {
      ended_.push_back(std::move(ended));
    } else if (ended.time > since) {
      report_lost(ended.subject, ended.time);
    }
  }
}

void Diagnosis::report_peer_down(const OpenFault& silence, const Subject& subject) {
  ledger_.report({.kind = FindingKind::peer_down,
                  .subject = subject,
                  .about = silence.peer,
                  .cause = "dead_peer",
                  .reason = "our messages left this host, and nothing came back: the peer or the path to it"});
}

void Diagnosis::compare_with_other_peers(const OpenFault& silence) {
  if (silence.peer.empty()) return;
  const auto worked = worked_.find(ledger_.known_device_label(silence.device));
  std::size_t silent = 0;
  book_.for_each([&](const OpenFault& other) {
    const bool since_last_answer = worked == worked_.end() || other.begin > worked->second;
    silent += other.cause == FaultCause::silent && other.certainty == Certainty::observed &&
              other.device == silence.device && since_last_answer;
  });
  if (silent != kPeersForSharedCause) return;
  ledger_.report(
      {.kind = FindingKind::all_peers_failing,
       .subject = {.device = silence.device},
       .cause = "local_fault",
       .reason = counted(silent, "peer") + " went silent, and none has answered since; our messages do leave"});
}

// Several peers that fail behind one device, while the host's others work.
OpenFault* Diagnosis::weigh_spread(const Evidence& evidence, bool from_log) {
  const std::string& device = evidence.subject.device;
  if (device.empty()) return nullptr;
  std::set<std::string_view> peers{host_of(evidence.subject.destination)};
  std::set<std::string_view> failing{ledger_.known_device_label(device)};
  Nanos since = evidence.since;
  book_.for_each([&](const OpenFault& other) {
    if (other.cause != FaultCause::retry_exceeded) return;
    failing.insert(ledger_.known_device_label(other.device));
    if (other.device != device) return;
    peers.insert(other.peer);
    since = std::min(since, other.begin);
  });
  peers.erase("");
  const bool others_work = std::any_of(worked_.begin(), worked_.end(), [&](const auto& item) {
    return item.first != kUnknownLabel && !failing.contains(item.first) && ledger_.time() - item.second < kWorkedLately;
  });
  // A job's log shows the devices that fail, and says nothing of the rest.
  if (peers.size() < kPeersForSharedCause || !(others_work || (from_log && failing.size() == 1))) return nullptr;
  OpenFault* local = open_or_join({{FaultCause::qp_failures, Certainty::suspected},
                                   evidence.subject,
                                   since,
                                   "retries were exceeded to " + counted(peers.size(), "peer") + " from this device" +
                                       (others_work ? ", while another device works" : ", and from no other")});
  if (local != nullptr) book_.expect_end(*local, ledger_.time(), quiet_period_of(FaultCause::qp_failures), kWentQuiet);
  return local;
}

OpenFault* Diagnosis::weigh_refusal(const Finding& finding, const Evidence& evidence) {
  const FaultCause cause = evidence.suggests.cause;
  // A program that logs a reject has given up on it.
  if (same_fault(cause, finding.subject) != nullptr || finding.is_logged()) {
    OpenFault* fault = open_or_join(evidence);
    if (fault != nullptr) book_.expect_end(*fault, finding.time, quiet_period_of(cause), kWentQuiet);
    return fault;
  }
  const Contact* contact = contacts_.find(std::string(host_of(finding.subject.destination)));
  const bool raced = cause == FaultCause::refused && contact != nullptr && contact->accepted != 0 &&
                     finding.time - contact->accepted < kRace;
  if (raced || refusals_.size() >= kMaxWaiting) return nullptr;
  Refusals& refusals = refusals_.try_emplace(finding.subject.destination, Refusals{evidence, {}}).first->second;
  refusals.last = finding.time;
  ++refusals.so_far.effects[finding.kind];
  refusals.so_far.add_owner(finding.subject, 1);
  next_refusal_check_ = std::min(next_refusal_check_, std::max(refusals.evidence.since + kRace, finding.time));
  return nullptr;
}

// One reject is a mistake, and a few that a connection follows are a race.
void Diagnosis::open_refusals(Nanos now) {
  if (now < next_refusal_check_) return;
  next_refusal_check_ = kLatestTime;
  sweep(refusals_, [&](auto& item) {
    Refusals& refusals = item.second;
    const Nanos quiet = quiet_period_of(refusals.evidence.suggests.cause);
    const bool repeated = refusals.so_far.effects[FindingKind::rejected] > 1;
    const Nanos due = repeated ? refusals.evidence.since + kRace : refusals.last + quiet;
    if (now < due) {
      next_refusal_check_ = std::min(next_refusal_check_, due);
      return false;
    }
    if (OpenFault* fault = repeated ? open_or_join(refusals.evidence) : nullptr) {
      fault->absorb(refusals.so_far);
      book_.expect_end(*fault, refusals.last, quiet, kWentQuiet);
    }
    return true;
  });
}

void Diagnosis::ended_alone(const Subject& subject, bool asked_peer) {
  if (!book_.empty() &&
      (device_fault(subject, false) != nullptr || same_fault(FaultCause::silent, subject) != nullptr)) {
    return report_lost(subject, ledger_.time());
  }
  if (!asked_peer || is_this_host(subject)) return;
  if (ended_.size() >= kMaxWaiting) ended_.pop_front();
  ended_.push_back({subject, ledger_.time()});
}

void Diagnosis::lost_its_qp(const Subject& subject) {
  std::erase_if(ended_, [&](const Ended& e) {
    return e.subject.source == subject.source && e.subject.destination == subject.destination;
  });
  const auto reported = lost_at_.take(subject.source + subject.destination);
  if ((reported && ledger_.time() - *reported < kLostLately) || !ledger_.selects(subject)) return;
  ledger_.report({.kind = FindingKind::connection_lost,
                  .subject = subject,
                  .cause = "qp_failed",
                  .reason = "it was established, and its QP failed",
                  .next_check = "see the line on that QP; the program must reconnect"});
}

void Diagnosis::report_lost(const Subject& subject, Nanos time) {
  if (!ledger_.selects(subject)) return;
  lost_at_.put(subject.source + subject.destination, ledger_.time());
  ledger_.report({.time = time,
                  .kind = FindingKind::connection_lost,
                  .subject = subject,
                  .cause = "no_answer",
                  .reason = "it was established, and ended without a word from the peer"});
}

void Diagnosis::advance(Nanos now) {
  for (; !retries_.empty() && retries_.front().due <= now; retries_.pop_front()) {
    const Retry& retry = retries_.front();
    if (device_fault(retry.subject, false) != nullptr) continue;
    const bool named = !retry.subject.destination.empty() || !retry.subject.device.empty();
    weigh_silence({{FaultCause::silent, named ? Certainty::observed : Certainty::suspected},
                   retry.subject,
                   retry.asked,
                   "a CM message and its retry left this host, " +
                       format_duration(retry.due - kRetryGrace - retry.asked) + " apart, and nothing came back"});
  }
  open_refusals(now);
  book_.end_due(now);
}

}  // namespace cmwatch
