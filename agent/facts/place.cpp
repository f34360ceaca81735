#include "agent/facts/place.h"

#include <algorithm>

#include "agent/facts/disjoint_sets.h"
#include "probes/events/time_text.h"

namespace cmwatch {
namespace {

// An agent lists fewer of a process's connections, so a longer list of candidates would seldom be paired.
constexpr std::size_t kMaxPaired = 256;

// A job's ranks on one host connect within this of each other.
constexpr Nanos kStartTogether = 60 * kSecond;
// No line takes this long to reach a job's log.
constexpr Nanos kLongestDelay = 30 * kSecond;

bool is_lid(const Address& address) { return address.label().text().starts_with("lid-"); }

// A scheduler's name is one job's. Many jobs share a unit or a program.
bool names_one_job(const Name& label) { return label.text().starts_with("slurm:") || label.text().starts_with("pod:"); }

bool is_unnamed(const Process& process) { return process.owner.is_program && process.label == process.owner.process; }

bool lists_all_peers(const Process& process) {
  const auto is_setup = [](const Fact* fact) { return fact->kind == FactKind::connected_with; };
  return std::ranges::any_of(process.connections, is_setup) &&
         std::ranges::all_of(process.connections,
                             [&](const Fact* fact) { return !is_setup(fact) || (fact->qps && fact->qps->is_whole); });
}

// Whether these are all lines of jobs' logs, whose order shows that their hosts' clocks disagree.
bool times_contradict_order(const std::vector<PlacedFact>& facts) {
  if (!std::ranges::all_of(facts, [](const PlacedFact& at) { return at->owner.is_program; })) return false;
  std::map<std::uint64_t, const Fact*> in_order;
  for (const PlacedFact& at : facts) in_order.emplace(at->order, at.fact);
  const auto goes_back = [](const auto& a, const auto& b) {
    // A launcher's line has its own host's time.
    return (a.second->host != b.second->host || b.second->kind == FactKind::process_ended) && b.second->last != 0 &&
           b.second->last < a.second->known - kLongestDelay;
  };
  return std::ranges::adjacent_find(in_order, goes_back) != in_order.end();
}

template <typename Predicate>
void prefer(std::vector<const Port*>& ports, Predicate predicate) {
  if (ports.size() > 1 && std::ranges::any_of(ports, predicate)) std::erase_if(ports, std::not_fn(predicate));
}

}  // namespace

const Target* PlacedFact::target_on(const Host& peer) const {
  const auto found = std::ranges::lower_bound(targets, peer.index, {}, &Target::host);
  return found != targets.end() && found->host == peer.index ? &*found : nullptr;
}

Placed::Placed(Facts facts) {
  const Fact* uptime = nullptr;
  bool one_clock = true;
  for (const Fact* fact : facts) {
    Host& host = host_at(fact->host);
    host.add(*fact);
    add_address(*fact);
    Process* process = process_of(*fact, fact->owner);
    const bool is_end = fact->kind == FactKind::process_ended;
    if (fact->kind == FactKind::connected_with && !fact->peer.empty())
      ownerless_.emplace(std::pair(fact->host, fact->peer), fact);
    if (process != nullptr && (fact->kind == FactKind::connected_with || (is_end && fact->status == kOnlyClosedQps)))
      process->connections.push_back(fact);
    if (fact->qps) list_qps(*fact, host);
    lacks_a_host_ = lacks_a_host_ || host.is_absent;
    if (sort_of(fact->kind) == FactSort::success) successes_.push_back(fact);
    if (sort_of(fact->kind) > FactSort::effect && !is_end) continue;
    facts_.push_back({fact, &host, process});
    if (is_calendar_time(fact->known)) continue;
    one_clock = one_clock && (uptime == nullptr || (uptime->host == fact->host && uptime->boot == fact->boot));
    uptime = fact;
  }
  for (auto& [key, host] : hosts_) std::ranges::sort(host.spoke);
  ends_.sort();
  join_jobs();
  const bool goes_by_order = times_contradict_order(facts_);
  // Only a log's lines, and the facts of one host, are ordered by their arrival.
  std::ranges::stable_sort(facts_, {}, [&](const PlacedFact& at) {
    return std::tuple(goes_by_order ? 0 : at->known, at->owner.is_program ? Name() : at->host, at->order);
  });
  for (PlacedFact& placed : facts_) {
    placed.job = placed.process != nullptr ? placed.process->job : 0;
    placed.time = !goes_by_order && (one_clock || is_calendar_time(placed->known)) ? placed->known : 0;
    if (placed->kind != FactKind::process_ended) add_targets(placed);
  }
}

Host& Placed::host_at(const Name& name, const Address& address) {
  Host* stranger = nullptr;
  Host*& known = address.empty() ? named_[name.hash()] : stranger;
  if (known == nullptr) known = &hosts_.try_emplace({name, address}, Host{name, address, hosts_.size()}).first->second;
  return *known;
}

void Placed::list_qps(const Fact& fact, const Host& host) {
  const bool pairs = fact.qps->size() <= kMaxPaired || sort_of(fact.kind) == FactSort::context;
  for (const OwnedQps& owned : fact.qps->owners) {
    Process* owner = process_of(fact, owned.owner);
    for (std::size_t i = 0; i < owned.qps.size() && owner != nullptr && pairs; ++i) {
      const Nanos connected = i < owned.connected.size() ? fact.begin + owned.connected[i] * kMillisecond : 0;
      listed_.push_back({&host, &owned.qps[i], &fact, owner, connected});
      ends_.add({host.index, owned.qps[i].number, owned.qps[i].remote, fact.begin});
    }
  }
}

void Placed::add_address(const Fact& fact) {
  // A failure says which devices a host has only of those that failed.
  const bool is_listing = fact.kind == FactKind::has_address;
  if (fact.grade == Grade::claimed || (!is_listing && !fact.source.is_ip())) return;
  Host& host = host_at(fact.host);
  if (is_listing && !fact.device.empty()) host.devices.insert(fact.device);
  if (fact.source.empty()) return;
  std::vector<Port>& ports = ports_[fact.source];
  const Name device = is_listing ? fact.device : Name();
  // Each of a host's subnets may give it the same LID.
  const auto same = std::ranges::find_if(
      ports, [&](const Port& port) { return port.host == &host && (!is_lid(fact.source) || port.device == device); });
  if (same == ports.end()) {
    ports.push_back({&host, device, fact.source, is_listing && fact.grade == Grade::inferred});
    lids_repeat_ = lids_repeat_ || (ports.size() > 1 && is_lid(fact.source));
  } else if (same->device.empty()) {
    same->device = device;
  }
}

Process* Placed::process_of(const Fact& fact, const Owner& owner) {
  if (owner.empty()) return nullptr;
  const Host& host = host_at(fact.host);
  const Name label = job_of(owner);
  // A log and a launcher call one process by different names.
  const bool goes_by_pid = owner.pid != 0 && label == owner.process;
  Process*& known = process_keys_[{host.index, fact.boot, owner.pid, goes_by_pid ? 0 : label.hash()}];
  if (known == nullptr) known = &processes_.emplace_back(Process{&host, owner, label, processes_.size() + 1});
  if (known->owner.is_program && !owner.is_program) std::tie(known->owner, known->label) = std::tie(owner, label);
  labels_on_hosts_.emplace(host.index, label.hash());
  return known;
}

const Port* Placed::find(const Address& address, const Fact& about, const QpRef* qp) const {
  const auto known = ports_.find(address);
  if (known == ports_.end()) return nullptr;
  const bool is_of_one_subnet = lids_repeat_ && is_lid(address);
  const bool may_be_strangers = is_lid(address) && qp != nullptr && !about.owner.is_kernel();
  const auto is_elsewhere = [&](const Port& port) { return qp != nullptr && lacks_end(port, about, *qp); };
  if (known->second.size() == 1 && !is_of_one_subnet && !may_be_strangers)
    return is_elsewhere(known->second.front()) ? nullptr : &known->second.front();
  std::vector<const Port*> ports;
  for (const Port& port : known->second) {
    if (!is_elsewhere(port)) ports.push_back(&port);
  }
  const auto is_paired = [&](const Port* port) { return qp != nullptr && end_at(*port, about, *qp) != nullptr; };
  const auto is_on_our_rail = [&](const Port* port) { return port->device == about.device; };
  if (ports.size() == 1 && is_paired(ports.front())) return ports.front();
  const std::size_t label = job_of(about.owner).hash();
  const auto is_of_job = [&](const Port* port) { return labels_on_hosts_.contains({port->host->index, label}); };
  prefer(ports, is_paired);
  // A host that was watched, and has no part in the job, has that LID in another subnet.
  std::erase_if(ports, [&](const Port* port) {
    return may_be_strangers && !is_paired(port) && !is_of_job(port) &&
           port->host->saw(sight::kQps, about.begin, about.begin);
  });
  if (ports.empty()) return nullptr;
  // A LID of another subnet is no better than none.
  if (is_of_one_subnet && !is_paired(ports.front()))
    std::erase_if(
        ports, [&](const Port* port) { return !is_on_our_rail(port) && port->host->devices.contains(about.device); });
  prefer(ports, is_of_job);
  if (is_of_one_subnet) prefer(ports, is_on_our_rail);
  return ports.size() == 1 ? ports.front() : nullptr;
}

// Another fabric may use the address of a host that gave no facts. Its host there lists all its QPs, and not this one.
bool Placed::lacks_end(const Port& port, const Fact& about, const QpRef& qp) const {
  const Host& host = *port.host;
  if (!lacks_a_host_ || about.owner.is_kernel() || qp.remote == 0 || host.name == about.host || host.has_unlisted_qps ||
      !about.qps || about.qps->size() > kMaxPaired)
    return false;
  const auto own = named_.find(about.host.hash());
  const std::optional<Nanos> since = own != named_.end() ? own->second->first_connected : std::nullopt;
  if (!since || end_at(port, about, qp) != nullptr) return false;
  const Name label = job_of(about.owner);
  return host.saw(sight::kQps, *since, about.begin) &&
         !(names_one_job(label) && labels_on_hosts_.contains({host.index, label.hash()}));
}

const Placed::ListedQp* Placed::end_at(const Port& port, const Fact& about, const QpRef& qp) const {
  const auto place = ends_.other_end({0, qp.number, qp.remote, about.begin}, port.host->index, [&](std::size_t at) {
    const ListedQp& end = listed_[at];
    const auto ours = ports_.find(end.qp->peer);
    const bool leads_here = ours == ports_.end() || std::ranges::any_of(ours->second, [&](const Port& own) {
                              return own.host->name == about.host;
                            });
    const bool fits = leads_here && (port.device.empty() || end.fact->device == port.device);
    return fits ? std::optional(end.fact->kind != about.kind ? 1 : 0) : std::nullopt;
  });
  return place ? &listed_[*place] : nullptr;
}

// A QP that is older than its agent has no address. Then its numbers must fit on just one other host of its job.
const Placed::ListedQp* Placed::other_end(const Fact& about, const QpRef& qp) const {
  if (const Port* port = find(qp.peer, about, &qp)) return end_at(*port, about, qp);
  const Name label = job_of(about.owner);
  if (!qp.peer.empty() || !label.text().starts_with("slurm:")) return nullptr;
  const ListedQp* only = nullptr;
  for (const auto& [key, host] : hosts_) {
    const ListedQp* end = host.name != about.host ? end_at({&host}, about, qp) : nullptr;
    if (end == nullptr || end->process->label != label) continue;
    if (std::exchange(only, end) != nullptr) return nullptr;
  }
  return only;
}

void Placed::join_jobs() {
  DisjointSets sets;
  const auto join = [&](const Process& a, const Process& b) { sets.join(a.job, b.job); };
  // A host whose agent is absent may be all that joins two parts of a job.
  std::vector<bool> may_lead_there(jobs());
  for (const ListedQp& ours : listed_) {
    const Port* port = ours.process->owner.is_kernel() ? nullptr : find(ours.qp->peer, *ours.fact, ours.qp);
    if (lacks_a_host_ && (port == nullptr || port->host->is_absent)) may_lead_there[ours.process->job] = true;
    const ListedQp* theirs = port != nullptr ? end_at(*port, *ours.fact, *ours.qp) : nullptr;
    if (theirs == nullptr || theirs->process->owner.is_kernel()) continue;
    const Name &a = ours.process->label, &b = theirs->process->label;
    // A job's server may serve others too.
    if (a != b && (a.text().starts_with("slurm:") || b.text().starts_with("slurm:"))) continue;
    join(*ours.process, *theirs->process);
    if (ours.connected != 0 && theirs->connected != 0 && ours.host != theirs->host)
      pairings_.push_back({ours.fact, theirs->fact, theirs->connected - ours.connected});
  }
  std::map<Name, const Process*> by_label;
  std::map<std::tuple<const Host*, Name, Name, std::uint32_t>, std::map<Nanos, const Process*>> siblings;
  const Process* unnamed = nullptr;
  for (const Process& process : processes_) {
    if (process.owner.is_kernel()) continue;
    if (is_unnamed(process)) {
      join(process, *(unnamed = unnamed != nullptr ? unnamed : &process));
    } else if (names_one_job(process.label) || !lists_all_peers(process) || may_lead_there[process.job]) {
      join(process, *by_label.try_emplace(process.label, &process).first->second);
    } else {
      siblings[{process.host, process.label, process.owner.process, process.owner.uid}].emplace(
          process.connections.front()->begin + static_cast<Nanos>(process.job), &process);
    }
  }
  // The ranks of one host talk through its memory, so no connection joins them.
  for (const auto& [program, by_start] : siblings) {
    for (auto next = by_start.begin(), before = next++; next != by_start.end(); before = next++) {
      if (next->first - before->first < kStartTogether) join(*before->second, *next->second);
    }
  }
  if (unnamed != nullptr && by_label.size() == 1) join(*unnamed, *by_label.begin()->second);
  for (Process& process : processes_) process.job = sets.set_of(process.job);
}

void Placed::add_targets(PlacedFact& placed) {
  const Fact& fact = *placed.fact;
  std::vector<std::pair<Target, const Process*>> ends;
  const auto add = [&](const Address& peer, const QpRef* qp) {
    const Port* port = find(peer, fact, qp);
    if (port == nullptr) {
      const auto named = named_.find(peer.label().hash());
      const Host* host =
          !peer.is_ip() && named != named_.end() && named->second != nullptr ? named->second : &host_at({}, peer);
      port = &bare_ports_.try_emplace({host, peer}, Port{host, {}, peer}).first->second;
    }
    const ListedQp* end = qp != nullptr ? end_at(*port, fact, *qp) : nullptr;
    ends.push_back({{port, static_cast<std::uint32_t>(port->host->index)}, end != nullptr ? end->process : nullptr});
  };
  const bool has_list =
      fact.qps && fact.qps->is_whole && std::ranges::all_of(fact.qps->owners, [](const OwnedQps& owned) {
        return std::ranges::none_of(owned.qps, &Address::empty, &QpRef::peer);
      });
  std::set<std::size_t> jobs;
  for (const OwnedQps& owned : fact.listed()) {
    const Process* owner = process_of(fact, owned.owner);
    jobs.insert(owner != nullptr ? owner->job : 0);
  }
  if (jobs.size() == 1 && *jobs.begin() != 0 && fact.owner.pid == 0) placed.job = *jobs.begin();
  if (!has_list && !fact.peer.empty()) add(fact.peer, nullptr);
  const bool pairs = has_list && fact.qps->size() <= kMaxPaired;
  for (const OwnedQps& owned : has_list ? fact.listed() : std::span<const OwnedQps>()) {
    for (const QpRef& qp : owned.qps) add(fact.peer.empty() ? qp.peer : fact.peer, pairs ? &qp : nullptr);
  }
  // UCX gives each rank a QP to itself, which crosses no path.
  const auto is_own = [&](const auto& end) {
    return end.first.port->host == placed.host && end.first.port->device == fact.device;
  };
  if (!std::ranges::all_of(ends, is_own)) std::erase_if(ends, is_own);
  // One target for each port.
  std::ranges::stable_sort(ends, {}, [](const auto& end) { return end.first.host; });
  for (const auto& [target, process] : ends) {
    if (placed.targets.empty() || placed.targets.back().port != target.port) {
      placed.targets.push_back(target);
      if (pairs) placed.paired.push_back(process);
      continue;
    }
    ++placed.targets.back().qps;
    if (pairs && placed.paired.back() != process) placed.paired.back() = nullptr;
  }
  placed.targets.shrink_to_fit();
}

std::vector<const Fact*> Placed::ownerless_connections(const Name& host, const Address& peer) const {
  std::vector<const Fact*> found;
  for (auto [at, end] = ownerless_.equal_range({host, peer}); at != end; ++at) found.push_back(at->second);
  return found;
}

bool may_be_same_job(const PlacedFact& a, const PlacedFact& b) {
  if (a->owner.is_kernel() || b->owner.is_kernel()) return a->owner.process == b->owner.process;
  const auto may_be_any = [](const PlacedFact& at) {
    return at.job == 0 || (at.process != nullptr && is_unnamed(*at.process));
  };
  return a.job == b.job || may_be_any(a) || may_be_any(b);
}

}  // namespace cmwatch
