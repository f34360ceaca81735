#include "agent/facts/fleet_facts.h"

#include <algorithm>

#include "agent/facts/stored_facts.h"
#include "probes/events/time_text.h"

namespace cmwatch {
namespace {

bool is_failure(const Fact& fact) { return sort_of(fact.kind) == FactSort::failure; }

// What a recording knows of one process.
struct Traced {
  const Fact* failure = nullptr;
  const Fact* end = nullptr;
  Owner owner{};  // of the failure, which may have several
};

// The recording has counted the failure, and knows its QPs. The line may tell which of those it was.
void take_connection(Fact& logged, const Fact& traced) {
  logged.count = 0;
  logged.retry_time = traced.retry_time;
  if (traced.kind == logged.kind && !traced.peer.empty()) logged.peer = traced.peer;
  if (!traced.qps || traced.kind != logged.kind) return;
  OwnedQps own{logged.owner};
  for (const OwnedQps& owned : traced.qps->owners) {
    if (owned.owner.pid == logged.owner.pid) own.qps = owned.qps;
  }
  if (std::ranges::count(own.qps, logged.peer, &QpRef::peer) > 0) {
    std::erase_if(own.qps, [&](const QpRef& qp) { return qp.peer != logged.peer; });
  } else if (!logged.peer.empty()) {
    return;  // NCCL names its peer's socket, on another network
  }
  if (!own.qps.empty()) logged.qps = std::make_shared<QpList>(QpList{{std::move(own)}, traced.qps->is_whole});
}

// A job's log has no times, or those of another zone, and the recording of its host has. Where both tell of one
// process, the log's fact takes the time and the job of the traced one.
void date_logs(const std::vector<Fact*>& facts) {
  std::map<std::pair<Name, std::uint32_t>, Traced> by_pid;
  std::map<std::pair<Name, Name>, Traced> by_job;
  for (const Fact* fact : facts) {
    if (fact->is_from_log() || (!is_failure(*fact) && fact->kind != FactKind::process_ended)) continue;
    const auto add = [&](const Owner& owner) {
      for (Traced* traced : {&by_pid[{fact->host, owner.pid}], &by_job[{fact->host, job_of(owner)}]}) {
        const Fact*& first = is_failure(*fact) ? traced->failure : traced->end;
        if (first != nullptr && first->known <= fact->known) continue;
        first = fact;
        if (is_failure(*fact)) traced->owner = owner;
      }
    };
    if (fact->owner.pid != 0) add(fact->owner);
    for (const OwnedQps& owned : fact->listed()) {
      if (fact->owner.pid == 0 && owned.owner.pid != 0) add(owned.owner);
    }
  }
  for (Fact* fact : by_pid.empty() ? std::span<Fact* const>() : facts) {
    const bool is_end = fact->kind == FactKind::process_ended;
    if (!fact->owner.is_program || (!is_end && !is_failure(*fact))) continue;
    // UCX spells it otherwise than agents do.
    if (const std::string& peer = fact->peer.label().text(); peer.starts_with("LID "))
      fact->peer = Address::of("lid-" + peer.substr(4));
    const Traced traced =
        fact->owner.pid != 0 ? by_pid[{fact->host, fact->owner.pid}] : by_job[{fact->host, job_of(fact->owner)}];
    const Fact* twin = is_end || traced.failure == nullptr ? traced.end : traced.failure;
    if (twin == nullptr) continue;
    fact->owner = twin == traced.failure ? traced.owner : twin->owner;
    fact->owner.is_program = fact->grade != Grade::logged;  // so that it still counts as a log's
    // It wrote of its failure before it ended.
    fact->begin = fact->known = fact->last =
        twin->kind != FactKind::process_ended ? twin->known + 1 : twin->last - (is_end ? 0 : kMillisecond);
    if (twin == traced.failure) take_connection(*fact, *twin);
    if (fact->device.empty()) fact->device = twin->device;
  }
}

// One end may be slow to connect, so a clock leads only by as much as all their connections show.
Nanos least_lead(const std::vector<Nanos>& leads) {
  constexpr Nanos kHandshake = 250 * kMillisecond;  // the two ends are usually made this close together
  const auto [least, most] = std::ranges::minmax(leads);
  return least > kHandshake ? least : most < -kHandshake ? most : 0;
}

// How far each host that shares a connection is ahead of most of its peers, by the moments at which both ends of their
// connections were made. It is 0 where they agree.
std::map<Name, Nanos> clock_offsets(const Placed& placed) {
  std::map<Name, std::map<Name, std::vector<Nanos>>> leads;  // of the second over the first
  for (const auto& [ours, theirs, lead] : placed.pairings()) leads[ours->host][theirs->host].push_back(lead);
  std::map<Name, Nanos> offsets;
  for (const auto& [start, unused] : leads) {
    if (!offsets.try_emplace(start, 0).second) continue;
    std::vector<Name> joined{start};
    for (std::size_t next = 0; next < joined.size(); ++next) {
      const Name host = joined[next];
      const auto peers = leads.find(host);
      if (peers == leads.end()) continue;
      for (const auto& [peer, samples] : peers->second) {
        if (offsets.try_emplace(peer, offsets.at(host) + least_lead(samples)).second) joined.push_back(peer);
      }
    }
    std::vector<Nanos> all;
    all.reserve(joined.size());
    for (const Name& host : joined) all.push_back(offsets.at(host));
    const auto median = all.begin() + (std::ssize(all) - 1) / 2;
    std::ranges::nth_element(all, median);
    for (const Name& host : joined) offsets.at(host) -= *median;
  }
  return offsets;
}

// A host that is down cannot say which addresses it has. If it is the only one of those asked that did not answer, a
// job's peer that no other has is taken for it.
void place_absent_host(std::vector<Fact*>& facts, std::deque<Fact>& storage) {
  std::vector<const Fact*> absent;
  std::ranges::copy_if(facts, std::back_inserter(absent),
                       [](const Fact* fact) { return fact->kind == FactKind::agent_absent && fact->value == 0; });
  if (absent.size() != 1) return;
  const Placed placed(facts);
  std::map<std::pair<const Host*, Name>, std::set<Address>> by_port;  // that met them
  for (const PlacedFact& at : placed.facts()) {
    if (at->kind != FactKind::retries_exceeded || at->owner.is_kernel()) continue;
    for (const Target& target : at.targets) {
      if (!target.port->host->is_placed()) by_port[{at.host, at->device}].insert(target.port->address);
    }
  }
  std::set<Address> addresses;
  std::size_t most_ports = 1;
  for (const auto& [port, met] : by_port) {
    if (met.size() > 1) return;
    addresses.insert(*met.begin());
    most_ports = std::max(most_ports, port.first->devices.size());
  }
  for (const Address& address : addresses.size() <= most_ports ? addresses : std::set<Address>())
    facts.push_back(&storage.emplace_back(Fact{
        .kind = FactKind::has_address, .grade = Grade::inferred, .host = absent.front()->host, .source = address}));
}

// The sender of a signal is not always seen, and the scheduler's own word is.
void mark_stopped(const std::vector<Fact*>& facts, const std::function<bool(const Fact&)>& was_stopped) {
  constexpr Nanos kKillWait = 60 * kSecond;
  std::map<Name, Nanos> stops;
  for (const Fact* fact : facts) {
    if (fact->reason && fact->is(KilledBy::launcher) && is_calendar_time(fact->last))
      stops.try_emplace(job_of(fact->owner), fact->begin);
  }
  for (Fact* fact : facts) {
    if (fact->kind != FactKind::process_ended || fact->is(KilledBy::oom_killer) || fact->is_from_log()) continue;
    const auto stop = stops.empty() ? stops.end() : stops.find(job_of(fact->owner));
    if (was_stopped(*fact) ||
        (stop != stops.end() && fact->last >= stop->second - kSecond && fact->last < stop->second + kKillWait))
      fact->detail = KilledBy::launcher;
  }
}

// Those that say who a host is and what it saw are few, and are kept with the failures.
FactSort worth_of(const Fact& fact) {
  using enum FactKind;
  if (fact.kind == connected_with || fact.kind == has_qps || (fact.kind == process_ended && fact.status <= 0))
    return FactSort::context;
  return sort_of(fact.kind) == FactSort::context ? FactSort::state : sort_of(fact.kind);
}

}  // namespace

void FleetFacts::add(const FactStore& store) {
  store.for_each([&](const Fact& fact) { made_.push_back(fact); });
}

void FleetFacts::add_stored(Fact fact) {
  if (fact.id != 0 && !stored_ids_.insert(fact.id ^ fact.host.hash() << 20U).second) return;
  // Context goes first, then successes and then effects, from all hosts alike.
  while (stored_.size() >= kMaxStored && most_kept_ > FactSort::failure) {
    most_kept_ = static_cast<FactSort>(number(most_kept_) - 1);
    left_out_ += std::erase_if(stored_, [&](const Fact& kept) { return worth_of(kept) > most_kept_; });
  }
  if (stored_.size() < kMaxStored && worth_of(fact) <= most_kept_) return stored_.push_back(std::move(fact));
  ++left_out_;
}

void FleetFacts::correct_clocks(std::vector<Fact*>& facts) {
  std::vector<const Fact*> context;
  std::ranges::copy_if(facts, std::back_inserter(context),
                       [](const Fact* fact) { return sort_of(fact->kind) == FactSort::context; });
  for (const auto& [host, ahead] : clock_offsets(Placed(context))) {
    facts.push_back(&made_.emplace_back(Fact{.kind = FactKind::clock_checked, .host = host}));
    if (ahead != 0) corrected_[host] = ahead;
  }
  for (Fact* fact : corrected_.empty() ? std::span<Fact* const>() : facts) {
    const auto ahead = corrected_.find(fact->host);
    if (ahead != corrected_.end() && is_calendar_time(fact->last)) shift(*fact, -ahead->second);
  }
}

std::vector<const Fact*> FleetFacts::prepare(const std::function<bool(const Fact&)>& was_stopped) {
  std::multimap<Name, const Fact*> stored_watches;
  std::vector<Fact*> facts;
  for (Fact& fact : stored_) {
    if (fact.kind == FactKind::watched && fact.status != 0) stored_watches.emplace(fact.host, &fact);
    facts.push_back(&fact);
  }
  // An agent's recording tells again what its facts do.
  for (Fact& fact : made_) {
    const auto [first, end] = stored_watches.equal_range(fact.host);
    const auto covers = [&](const auto& watch) {
      return watch.second->begin <= fact.known && fact.known <= watch.second->last;
    };
    if (fact.owner.is_program || sort_of(fact.kind) > FactSort::effect || std::none_of(first, end, covers))
      facts.push_back(&fact);
  }
  date_logs(facts);
  if (std::ranges::any_of(facts, [&](const Fact* fact) { return fact->qps && fact->host != facts.front()->host; }))
    correct_clocks(facts);
  mark_stopped(facts, was_stopped);
  place_absent_host(facts, made_);
  return {facts.begin(), facts.end()};
}

}  // namespace cmwatch
