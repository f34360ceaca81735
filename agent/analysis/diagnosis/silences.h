// Who failed to reach whom: the facts that cast suspicion on a whole path, as the edges of a graph of hosts.
#pragma once

#include "agent/analysis/diagnosis/casework.h"

namespace cmwatch {

// A host by its name, or an address whose host is not known.
using Node = std::pair<Name, Address>;

// One episode in which one job on one device got no answer from one address.
struct Silence {
  Episode episode;
  Entity peer;  // as far as the topology knows it
  Name job;
  Nanos time = 0;        // when it was first known; 0 if that cannot be compared with other hosts' times
  bool of_data = true;   // only QPs failed, and no message of the CM
  bool is_late = false;  // its job had failed before
  Verdict* verdict = nullptr;

  const Fact& first() const { return *episode.clues.front()->fact; }
  Node from() const { return {first().host, {}}; }
  Node to() const { return peer.host.empty() ? Node{{}, peer.address} : Node{peer.host, {}}; }
  // Jobs keep to one rail, so the peer's device has our own's name unless its address says otherwise.
  const Name& peer_device() const { return peer.device.empty() ? first().device : peer.device; }
  // The ranks of a parallel job all abort when one does. A storage client or a server does not.
  bool is_of_parallel_job() const;
  bool is_near(const Silence& other, Nanos within) const {
    return time == 0 || other.time == 0 || std::abs(time - other.time) <= within;
  }
};

class Silences {
 public:
  using List = std::vector<Silence*>;

  explicit Silences(Casework& work);

  // Each in time order.
  const List& all() const { return all_; }
  const std::map<Node, List>& by_peer() const { return towards_; }
  const std::map<Node, List>& by_witness() const { return from_; }
  // Those that were first known between the two times, or whose time cannot be compared.
  List towards(const Node& node, Nanos from, Nanos until) const { return between(towards_, node, from, until); }
  List seen_by(const Node& node, Nanos from, Nanos until) const { return between(from_, node, from, until); }

 private:
  static List between(const std::map<Node, List>& index, const Node& node, Nanos from, Nanos until);
  void mark_late();

  std::deque<Silence> silences_;
  List all_;
  std::map<Node, List> towards_;
  std::map<Node, List> from_;
};

// A log does not say which job wrote it.
bool may_be_same_job(const Clue& a, const Clue& b);

}  // namespace cmwatch
