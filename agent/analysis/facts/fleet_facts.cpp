#include "agent/analysis/facts/fleet_facts.h"

#include <algorithm>

#include "probes/events/time_text.h"

namespace cmwatch {
namespace {

bool is_failure(const Fact& fact) { return sort_of(fact.kind) == FactSort::failure; }

// What a recording knows of one process.
struct Traced {
  const Fact* failure = nullptr;
  const Fact* end = nullptr;
};

// A job's log has no times, or those of another zone, and the recording of its host has. Where both tell of one
// process, the log's fact takes the time and the job of the traced one.
void date_logs(const std::vector<Fact*>& facts) {
  std::map<std::pair<Name, std::uint32_t>, Traced> by_pid;
  std::map<std::pair<Name, Name>, Traced> by_job;
  for (const Fact* fact : facts) {
    if (fact->is_from_log() || fact->owner.pid == 0 || (!is_failure(*fact) && fact->kind != FactKind::process_ended))
      continue;
    for (Traced* traced : {&by_pid[{fact->host, fact->owner.pid}], &by_job[{fact->host, job_of(fact->owner)}]}) {
      const Fact*& first = is_failure(*fact) ? traced->failure : traced->end;
      if (first == nullptr || fact->known < first->known) first = fact;
    }
  }
  for (Fact* fact : by_pid.empty() ? std::span<Fact* const>() : facts) {
    const bool is_end = fact->kind == FactKind::process_ended;
    if (!fact->owner.is_program || (!is_end && !is_failure(*fact))) continue;
    const Traced traced =
        fact->owner.pid != 0 ? by_pid[{fact->host, fact->owner.pid}] : by_job[{fact->host, job_of(fact->owner)}];
    const Fact* twin = is_end || traced.failure == nullptr ? traced.end : traced.failure;
    if (twin == nullptr) continue;
    fact->owner = twin->owner;
    fact->owner.is_program = true;
    // It wrote of its failure before it ended.
    fact->begin = fact->known = fact->last =
        twin->kind != FactKind::process_ended ? twin->known + 1 : twin->last - (is_end ? 0 : kMillisecond);
    if (twin == traced.failure) fact->count = 0;
    if (twin == traced.failure && twin->kind == fact->kind && !twin->peer.empty()) fact->peer = twin->peer;
    if (fact->device.empty()) fact->device = twin->device;
  }
}

// A host that is down cannot say which addresses it has. If it is the only one of those asked that did not answer, a
// job's peer that no other has is taken for it.
void place_absent_host(std::vector<Fact*>& facts, std::deque<Fact>& storage) {
  std::vector<const Fact*> absent;
  std::ranges::copy_if(facts, std::back_inserter(absent),
                       [](const Fact* fact) { return fact->kind == FactKind::agent_absent && fact->value == 0; });
  if (absent.size() != 1) return;
  const Topology topology(facts);
  std::map<Name, std::set<Address>> unplaced;  // by device
  for (const Fact* fact : facts) {
    if (fact->kind == FactKind::retries_exceeded && !fact->owner.is_kernel() && fact->peer.is_ip() &&
        topology.locate(fact->peer).host.empty())
      unplaced[fact->device].insert(fact->peer);
  }
  for (const auto& [device, addresses] : unplaced) {
    if (addresses.size() == 1)
      facts.push_back(&storage.emplace_back(Fact{.kind = FactKind::has_address,
                                                 .grade = Grade::inferred,
                                                 .host = absent.front()->host,
                                                 .source = *addresses.begin()}));
  }
}

}  // namespace

void FleetFacts::add(const FactStore& store) {
  store.for_each([&](const Fact& fact) { made_.push_back(fact); });
}

void FleetFacts::add_stored(Fact fact) {
  if (fact.id != 0 && !stored_ids_.insert(fact.id ^ fact.host.hash() << 20U).second) return;
  if (stored_.size() < kMaxStored) return stored_.push_back(std::move(fact));
  ++left_out_;
}

std::vector<const Fact*> FleetFacts::prepare() {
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
  place_absent_host(facts, made_);
  return {facts.begin(), facts.end()};
}

}  // namespace cmwatch
