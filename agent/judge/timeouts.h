// Who failed to reach whom: the facts that cast suspicion on a whole path, as the edges of a graph of hosts.
#pragma once

#include "agent/judge/state.h"

namespace cmwatch {

// One episode in which one job on one device got no answer from one peer, or from some of several.
struct PeerTimeout {
  Episode episode;
  bool of_data = true;              // only QPs failed, and no message of the CM
  bool is_first = true;             // it follows from no other
  bool may_lead_to_unseen = false;  // to a host that is not known to have been up
  std::size_t peers = 1;            // that failed, at the least

  const FactRef& first() const { return episode.first(); }
  const PlacedFact& at() const { return first().at; }
  bool is_free() const { return first().verdict == nullptr; }
  bool counts() const { return is_first && is_free(); }
  bool may_lead_to(const Host& host) const { return at().target_on(host) != nullptr; }
  // The ranks of a parallel job all abort when one does. A storage client does not.
  bool is_of_job() const { return of_data && at().job != 0 && !first()->owner.is_kernel(); }
};
using TimeoutList = std::vector<const PeerTimeout*>;

class Timeouts {
 public:
  // With `all_are_first`, none is taken to follow from another.
  Timeouts(const JudgeState& state, bool all_are_first);

  // Each in time order.
  const std::deque<PeerTimeout>& all() const { return all_; }
  const TimeoutList& towards(const Host& host) const { return towards_[host.index]; }
  const TimeoutList& seen_by(const Host& host) const { return seen_by_[host.index]; }
  // The device at the far end. Jobs keep to one rail, so where its address does not tell, that host's failures do.
  Name device_at(const PeerTimeout& timeout, const Host& host) const;

 private:
  std::deque<PeerTimeout> all_;
  std::vector<TimeoutList> towards_;
  std::vector<TimeoutList> seen_by_;
  std::vector<std::set<Name>> failing_devices_;
};

// Splits timeouts, in time order, where one begins after all before it have closed.
std::vector<TimeoutList> runs_of(const TimeoutList& timeouts);
// Turns a verdict on a peer into one on the path, where the peer's own facts show that it worked.
void ask_the_other_end(const JudgeState& state, Verdict& verdict, const Host& peer);
// The rails on which hosts that are up cannot reach each other.
Candidates rails(JudgeState& state, const std::shared_ptr<const Timeouts>& timeouts);

}  // namespace cmwatch
