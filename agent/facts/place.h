// Facts, with what connections say of them: which port and process each failure leads to, and which processes are one
// job. Names only stand in where an end of a connection is missing.
#pragma once

#include <deque>
#include <map>
#include <span>
#include <unordered_map>

#include "agent/facts/ends.h"
#include "agent/facts/host.h"

namespace cmwatch {

using Facts = std::span<const Fact* const>;

struct Port {
  const Host* host = nullptr;
  Name device{};  // empty if only the host is known
  Address address{};
  bool is_guess = false;
};

struct Process {
  const Host* host = nullptr;
  Owner owner{};
  Name label{};                            // see job_of()
  std::size_t job = 0;                     // 0 if it may be of any
  std::vector<const Fact*> connections{};  // of the kind connected_with, and those that list its QPs at its end
};

// Where a failure may lead.
struct Target {
  const Port* port = nullptr;
  std::uint32_t host = 0;  // the index of the port's
  std::uint32_t qps = 1;
};

struct PlacedFact {
  const Fact* fact = nullptr;
  const Host* host = nullptr;
  const Process* process = nullptr;  // or null, if its owner is not known
  std::size_t job = 0;
  Nanos time = 0;                        // when it was known; 0 if that cannot be compared with other hosts' times
  std::vector<Target> targets{};         // with none, it may lead anywhere
  std::vector<const Process*> paired{};  // at each target, unless there are too many to pair

  const Fact* operator->() const { return fact; }
  bool is_ambiguous() const { return targets.size() > 1; }
  // The first, or null.
  const Target* target_on(const Host& peer) const;
  // Null unless the QPs' numbers pair them.
  const Process* process_at(const Target& target) const {
    return paired.empty() ? nullptr : paired[&target - targets.data()];
  }
};

// The two ends of a connection, by the facts that list them.
struct Pairing {
  const Fact* ours = nullptr;
  const Fact* theirs = nullptr;
  Nanos lead = 0;  // of their end's connection over ours, each by its own clock
};

class Placed {
 public:
  struct ListedQp {
    const Host* host;
    const QpRef* qp;
    const Fact* fact;
    Process* process;
    Nanos connected;  // or 0
  };

  explicit Placed(Facts facts);
  Placed(const Placed&) = delete;

  // The troubles and the ends of processes, in the order in which they were known.
  std::span<const PlacedFact> facts() const { return facts_; }
  std::span<const Fact* const> successes() const { return successes_; }
  const std::map<std::pair<Name, Address>, Host>& hosts() const { return hosts_; }
  const std::deque<Process>& processes() const { return processes_; }
  std::size_t jobs() const { return processes_.size() + 1; }
  std::span<const Pairing> pairings() const { return pairings_; }
  // The port that `about` means by that address, or null.
  const Port* find(const Address& address, const Fact& about, const QpRef* qp = nullptr) const;
  // Of a QP that `about` lists, or null.
  const ListedQp* other_end(const Fact& about, const QpRef& qp) const;
  // How the host connected QPs to that address, as release 0.1 stated it: with a peer, and no owner.
  std::vector<const Fact*> ownerless_connections(const Name& host, const Address& peer) const;
  bool lacks_a_host() const { return lacks_a_host_; }

 private:
  Host& host_at(const Name& name, const Address& address = {});
  void list_qps(const Fact& fact, const Host& host);
  void add_address(const Fact& fact);
  Process* process_of(const Fact& fact, const Owner& owner);
  const ListedQp* end_at(const Port& port, const Fact& about, const QpRef& qp) const;
  bool lacks_end(const Port& port, const Fact& about, const QpRef& qp) const;
  void join_jobs();
  void add_targets(PlacedFact& placed);

  std::map<std::pair<Name, Address>, Host> hosts_;
  std::unordered_map<std::size_t, Host*> named_;  // by the hash of a name, which is its identity
  std::unordered_map<Address, std::vector<Port>, AddressHash> ports_;
  std::map<std::pair<const Host*, Address>, Port> bare_ports_;  // for a peer that is only a host's name, or a stranger
  std::deque<Process> processes_;
  std::map<std::tuple<std::size_t, int, std::uint32_t, std::size_t>, Process*> process_keys_;
  std::set<std::pair<std::size_t, std::size_t>> labels_on_hosts_;
  std::vector<ListedQp> listed_;
  Ends ends_;  // of those, by their hosts' indices
  std::vector<Pairing> pairings_;
  std::multimap<std::pair<Name, Address>, const Fact*> ownerless_;
  std::vector<PlacedFact> facts_;
  std::vector<const Fact*> successes_;
  bool lacks_a_host_ = false;  // whose agent was asked in vain
  bool lids_repeat_ = false;
};

// A log does not say which job wrote it, and a counter does not always say whose QP failed.
bool may_be_same_job(const PlacedFact& a, const PlacedFact& b);

}  // namespace cmwatch
