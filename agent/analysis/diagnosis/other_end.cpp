#include "agent/analysis/diagnosis/other_end.h"

#include <algorithm>

#include "probes/events/time_text.h"

namespace cmwatch {
namespace {

using rules::kClockSkew;

const Fact* first_from(const Verdict& verdict, const Name& host, bool from_it) {
  const auto found =
      std::ranges::find_if(verdict.evidence, [&](const Fact* fact) { return (fact->host == host) == from_it; });
  return found != verdict.evidence.end() ? *found : nullptr;
}

// Whether the peer's host got a request from the fact's source while that went unanswered.
bool was_heard(const Casework& work, const Fact& asked, const Name& peer) {
  const bool is_timed = work.shares_clock(asked);
  const Fact* heard = work.success(FactKind::request_heard, {.host = peer, .peer = asked.source},
                                   is_timed ? asked.begin - kSecond : -kLatestTime);
  return heard != nullptr && (!is_timed || heard->begin <= asked.known + kSecond);
}

void blame_path(Verdict& verdict, FaultCause cause, std::string where, std::string reason) {
  verdict.cause = cause;
  verdict.target = std::move(where);
  verdict.culprits.clear();
  verdict.reasons.push_back(std::move(reason));
}

std::string between(const Name& a, const Name& b) {
  return "between " + std::min(a, b).text() + " and " + std::max(a, b).text();
}

// The CM's messages show a direction: a request that arrived, and a reply that did not.
void weigh_messages(const Casework& work, Verdict& verdict, const Fact& ours, const Fact* theirs, const Name& peer) {
  const auto one_way = [&](const Name& from, const Name& to, const std::string& reason) {
    blame_path(verdict, FaultCause::one_way_loss, "from " + from.text() + " to " + to.text(), from.text() + reason);
  };
  const std::string replied = " received the requests, and its replies left and got no answer";
  if (was_heard(work, ours, peer)) {
    // A server that holds a request without replying looks the same to its client.
    if (theirs != nullptr) return one_way(peer, ours.host, replied);
    verdict.reasons.push_back(peer.text() +
                              " received these requests, and no reply of its own is known to have been lost");
  } else if (theirs != nullptr && was_heard(work, *theirs, ours.host)) {
    one_way(ours.host, peer, replied);
  } else if (theirs != nullptr) {
    blame_path(verdict, FaultCause::path_cut, between(ours.host, peer), "each host's messages left, and none arrived");
  } else if (verdict.certainty == Certainty::observed &&
             work.sight.saw(peer, sight::kConnections, ours.begin, ours.known) &&
             work.success(FactKind::request_heard, {.host = peer}, ours.begin - kSecond) == nullptr) {
    one_way(ours.host, peer,
            " sent requests, and " + peer.text() + ", which was up and had no fault, saw none of them");
    verdict.certainty = Certainty::suspected;
  }
}

// A QP of the same job, on the peer's host, that failed before ours did and may have led here.
const Fact* earlier_failure(const Casework& work, const Fact& ours, const Name& peer) {
  const Clue own{.fact = &ours, .job = job_of(ours.owner)};
  for (const Clue* clue : work.on_host(peer, ours.known - rules::kSpread, ours.known)) {
    const Fact& fact = *clue->fact;
    const bool may_lead_here = fact.peer.empty() || work.topology.locate(fact.peer).host == ours.host;
    if (fact.finding == FindingKind::qp_failed && may_lead_here && may_be_same_job(*clue, own)) return &fact;
  }
  return nullptr;
}

// A QP needs both directions, so its failure shows none.
void weigh_data(const Casework& work, Verdict& verdict, const Fact& ours, const Fact* theirs, const Name& peer) {
  const bool failed_first = theirs == nullptr && earlier_failure(work, ours, peer) != nullptr;
  if (theirs == nullptr && !failed_first &&
      !work.sight.saw(peer, sight::kQps, ours.begin - rules::kLastRetry, ours.known))
    return;
  const Fact* answer = work.success(FactKind::answered, ours, ours.begin - kSecond);
  // Probes come whatever happens, so one just before a cut means nothing.
  if (answer != nullptr && answer->begin <= ours.known &&
      (answer->grade != Grade::probed || answer->last > ours.known)) {
    verdict.certainty = Certainty::suspected;
    return blame_path(verdict, FaultCause::mtu, between(ours.host, peer),
                      "the CM's small messages got through while the QP's retries ran out");
  }
  if (theirs == nullptr) verdict.certainty = Certainty::suspected;
  blame_path(verdict, FaultCause::path_cut, between(ours.host, peer),
             theirs != nullptr ? "each host's QPs to the other ran out of retries"
             : failed_first
                 ? "a QP of " + peer.text() + " failed first, and then the one that led to it"
                 : peer.text() + " was up and had no fault, and no process of the job had ended there first");
}

}  // namespace

void take_other_ends(Casework& work) {
  for (const Clue* broken : work.of_kind(FactKind::qp_broke)) {
    const Fact& fact = *broken->fact;
    const Name peer = work.topology.locate(fact.peer).host;
    if (broken->verdict == nullptr || peer.empty() || fact.source.empty()) continue;
    for (Clue* clue : work.on_host(peer, fact.begin, fact.last + rules::kLastRetry)) {
      if (clue->verdict == nullptr && (*clue)->kind == FactKind::connection_ended && (*clue)->peer == fact.source)
        Casework::take_effect(*broken->verdict, *clue);
    }
  }
}

void compare_ends(Casework& work) {
  using enum FaultCause;
  for (Verdict& verdict : work.verdicts) {
    const FaultCause cause = verdict.cause;
    const bool is_open_to_it = cause == retry_exceeded || cause == path_cut || cause == mtu || cause == qp_error ||
                               (cause == process_ended && verdict.certainty == Certainty::suspected);
    if (!is_open_to_it || verdict.evidence.empty()) continue;
    const Fact& failure = *verdict.evidence.back();
    const Name peer = work.topology.locate(failure.peer).host;
    const Fact* ours = work.sight.setup(failure.host, failure.peer, failure.known);
    const Fact* theirs = work.sight.setup(peer, failure.source, failure.known + kSecond);
    if (ours == nullptr || theirs == nullptr || peer == failure.host) continue;
    if (ours->status != theirs->status && ours->status > 1 && theirs->status > 1) {
      const Fact& old = ours->status < theirs->status ? *ours : *theirs;
      blame_path(verdict, bad_gid, "",
                 old.host.text() + " used a GID of RoCE v1, and " + (&old == ours ? peer : failure.host).text() +
                     " one of RoCE v2");
      verdict.device = old.device;
      verdict.host = old.host;
      verdict.culprits = {{old.host, old.device}};
    } else if (ours->value != theirs->value && ours->value != 0 && theirs->value != 0) {
      blame_path(verdict, mtu, between(failure.host, peer),
                 failure.host.text() + " connected its QP with an MTU of " + std::to_string(ours->value) + ", and " +
                     peer.text() + " with " + std::to_string(theirs->value));
    } else {
      continue;
    }
    verdict.certainty = Certainty::observed;
    std::erase_if(verdict.evidence, [](const Fact* fact) { return fact->kind == FactKind::process_ended; });
  }
}

bool is_alive(const Casework& work, const Silences& silences, const Name& host, const Verdict& verdict) {
  return !host.empty() &&
         (work.sight.saw(host, 0, verdict.known, verdict.known) ||
          !silences.seen_by({host, {}}, verdict.known - kClockSkew, verdict.known + rules::kSpread).empty());
}

void ask_the_other_end(Casework& work, const Silences& silences, Verdict& verdict) {
  std::set<Name> witnesses;
  for (const Fact* fact : verdict.evidence) witnesses.insert(fact->host);
  bool is_shown_down = true;
  std::set<std::string> peers;
  for (Entity& culprit : verdict.culprits) {
    peers.insert(culprit.host.empty() ? culprit.address.text() : culprit.host.text());
    const auto boot = work.sight.boot(culprit.host, verdict.begin - kSecond,
                                      std::min(until(verdict), verdict.known) + 24 * 3600 * kSecond);
    const bool was_down = boot && !is_alive(work, silences, culprit.host, verdict);
    if (was_down)
      verdict.reasons.push_back(culprit.host.text() + ", which has that address, was down: it booted at " +
                                format_event_time(*boot));
    const bool is_down = !was_down && verdict.state != FaultState::over && work.sight.is_unreachable(culprit.host);
    if (is_down) verdict.reasons.push_back(culprit.host.text() + " does not answer on its agent's port either");
    culprit.was_down = was_down || is_down;
    is_shown_down = is_shown_down && (culprit.was_down || culprit.host.empty());
  }
  if (peers.size() > 1) verdict.target = list_of(peers);
  if (verdict.culprits.empty() || is_shown_down) return;
  const Name peer = verdict.culprits.front().host;
  const bool is_one_pair = peers.size() == 1 && witnesses.size() - witnesses.count(peer) == 1 && !peer.empty();
  const Fact* ours = first_from(verdict, peer, false);
  if (is_one_pair && ours->kind != FactKind::no_neighbour)
    (rules::is_data_plane(ours->kind) ? weigh_data : weigh_messages)(work, verdict, *ours,
                                                                     first_from(verdict, peer, true), peer);
  // A host is named as a certainty only on the word of two others, and not against its own.
  if (!verdict.culprits.empty() && (witnesses.size() < 2 || is_alive(work, silences, peer, verdict)))
    verdict.certainty = Certainty::suspected;
}

}  // namespace cmwatch
