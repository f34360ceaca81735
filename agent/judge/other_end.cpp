// One host cannot tell a dead peer from a dead path. The peer's own facts can.
#include "agent/judge/timeouts.h"

namespace cmwatch {
namespace {

const FactRef* first_from(const JudgeState& state, const Host& host, bool from_it) {
  const auto found =
      std::ranges::find_if(state.taken, [&](const FactRef* ref) { return (ref->at.host == &host) == from_it; });
  return found != state.taken.end() ? *found : nullptr;
}

// Whether the peer's host got a request from the fact's source while that went unanswered.
bool was_heard(const JudgeState& state, const FactRef& asked, const Name& peer) {
  const bool is_timed = asked.at.time != 0;
  const Fact* heard = state.success(FactKind::request_heard, {.host = peer, .peer = asked->source},
                                    is_timed ? asked->begin - kSecond : -kLatestTime);
  return heard != nullptr && (!is_timed || heard->begin <= asked->known + kSecond);
}

void blame_path(Verdict& verdict, FaultCause cause, std::string where, std::string reason) {
  verdict.cause = cause;
  verdict.target = std::move(where);
  verdict.culprits.clear();
  verdict.reasons.push_back(std::move(reason));
}

// The CM's messages show a direction: a request that arrived, and a reply that did not.
void weigh_messages(const JudgeState& state, Verdict& verdict, const FactRef& ours, const FactRef* theirs,
                    const Host& host) {
  const Name& peer = host.name;
  const auto one_way = [&](const Name& from, const Name& to, const std::string& reason) {
    blame_path(verdict, FaultCause::one_way_loss, "from " + from.text() + " to " + to.text(), from.text() + reason);
  };
  const std::string replied = " received the requests, and its replies left and got no answer";
  if (was_heard(state, ours, peer)) {
    // A server that holds a request without replying looks the same to its client.
    if (theirs != nullptr) return one_way(peer, ours->host, replied);
    verdict.reasons.push_back(peer.text() +
                              " received these requests, and no reply of its own is known to have been lost");
  } else if (theirs != nullptr && was_heard(state, *theirs, ours->host)) {
    one_way(ours->host, peer, replied);
  } else if (theirs != nullptr) {
    blame_path(verdict, FaultCause::path_cut, between(ours->host, peer), "each host's messages left, and none arrived");
  } else if (verdict.certainty == Certainty::observed && host.saw(sight::kConnections, ours->begin, ours->known) &&
             state.success(FactKind::request_heard, {.host = peer}, ours->begin - kSecond) == nullptr) {
    one_way(ours->host, peer,
            " sent requests, and " + peer.text() + ", which was up and had no fault, saw none of them");
    verdict.certainty = Certainty::suspected;
  }
}

// A QP of the same job, on the peer's host, that failed before ours did and may have led here.
bool failed_first(const JudgeState& state, const FactRef& ours, const Host& peer) {
  return std::ranges::any_of(state.on_host(peer, ours->known - rules::kSpread, ours->known), [&](const FactRef* ref) {
    const bool may_lead_here = ref->at.targets.empty() || ref->at.target_on(*ours.at.host) != nullptr;
    return (*ref)->finding == FindingKind::qp_failed && may_lead_here && may_be_same_job(ref->at, ours.at);
  });
}

// RETRY_EXC_ERR does not tell whether the packet or its ACK was lost.
void weigh_data(const JudgeState& state, Verdict& verdict, const FactRef& ours, const FactRef* theirs,
                const Host& peer) {
  const bool was_first = theirs == nullptr && failed_first(state, ours, peer);
  if (theirs == nullptr && !was_first && !peer.saw(sight::kQps, ours->begin - rules::kLastRetry, ours->known)) return;
  const Fact* answer = state.success(FactKind::answered, *ours, ours->begin - kSecond);
  // Probes come whatever happens, so one just before a cut means nothing.
  if (answer != nullptr && answer->begin <= ours->known &&
      (answer->grade != Grade::probed || answer->last > ours->known)) {
    verdict.certainty = Certainty::suspected;
    return blame_path(verdict, FaultCause::mtu, between(ours->host, peer.name),
                      "the CM's small messages got through while the QP's retries ran out");
  }
  if (theirs == nullptr) verdict.certainty = Certainty::suspected;
  blame_path(verdict, FaultCause::path_cut, between(ours->host, peer.name),
             theirs != nullptr ? "each host's QPs to the other ran out of retries"
             : was_first       ? "a QP of " + peer.text() + " failed first, and then the one that led to it"
                         : peer.text() + " was up and had no fault, and no process of the job had ended there first");
}

}  // namespace

void ask_the_other_end(const JudgeState& state, Verdict& verdict, const Host& peer) {
  const FactRef& ours = *first_from(state, peer, false);
  if (ours->kind != FactKind::no_neighbour)
    (rules::is_data_plane(ours->kind) ? weigh_data : weigh_messages)(state, verdict, ours,
                                                                     first_from(state, peer, true), peer);
}

}  // namespace cmwatch
