// The two ends of a connection were set up so that it could never work.
#include "agent/judge/causes.h"
#include "agent/judge/process_ends.h"

namespace cmwatch {
namespace {

// How the job's processes on that host connected to the other's address, at the time of the QP that failed.
std::vector<const Fact*> setups_of(const JudgeState& state, const FactRef& failure, const Host& host,
                                   const Process* process, const Address& peer) {
  std::vector<const Fact*> setups = state.placed.ownerless_connections(host.name, peer);
  const Nanos connected = failure->known - failure->age;
  const Nanos slack = failure->age != 0 ? rules::kClockSkew : rules::kUnnamedDevice;
  std::erase_if(setups,
                [&](const Fact* setup) { return setup->begin > connected + slack || setup->last < connected - slack; });
  if (process != nullptr)
    std::ranges::copy_if(process->connections, std::back_inserter(setups),
                         [](const Fact* fact) { return fact->kind == FactKind::connected_with; });
  return setups;
}

// Calls `found` with a setup of each end, for each failure of a new QP whose ends had no `property` in common.
template <typename Property, typename Found>
void compare_ends(JudgeState& state, Property property, Found found) {
  for (const FactKind kind : {FactKind::retries_exceeded, FactKind::qp_broke}) {
    for (FactRef* ref : state.of_kind(kind)) {
      FactRef& failure = *ref;
      if (!failure.is_free() || failure->age > rules::kLongestWait) continue;
      for (const Target& target : failure.at.targets) {
        const Host& peer = *target.port->host;
        const Process* paired = failure.at.process_at(target);
        if (!peer.is_placed() || &peer == failure.at.host || (failure.at.is_ambiguous() && paired == nullptr)) continue;
        const auto ours = setups_of(state, failure, *failure.at.host, failure.at.process, failure->peer);
        const auto theirs = setups_of(state, failure, peer, paired, failure->source);
        const auto may_agree = [&](const Fact* a) {
          return std::ranges::any_of(theirs, [&](const Fact* b) {
            return property(*a) == 0 || property(*b) == 0 || property(*a) == property(*b);
          });
        };
        if (ours.empty() || theirs.empty() || std::ranges::any_of(ours, may_agree)) continue;
        const Fact* worked = state.success(FactKind::data_flows, *failure, ours.front()->begin);
        if ((worked != nullptr && worked->begin < failure->begin && !failure->owner.is_kernel()) ||
            follows_a_kill(state, failure))
          continue;
        found(failure, *ours.front(), *theirs.front());
        break;
      }
    }
  }
}

struct Mismatch {
  const Fact* odd = nullptr;
  const Fact* usual = nullptr;
  std::vector<FactRef*> failures{};
};

std::function<Support()> while_any_free(const std::vector<FactRef*>& facts) {
  return [facts] { return Support{std::ranges::any_of(facts, &FactRef::is_free) ? 1U : 0U}; };
}

void blame_gid(JudgeState& state, Verdict& verdict, const Mismatch& mismatch, const char* odd_gid,
               const char* usual_gid) {
  const Fact& odd = *mismatch.odd;
  verdict.cause = FaultCause::bad_gid;
  for (FactRef* ref : mismatch.failures) {
    if (ref->is_free() && rules::row_for((*ref)->kind) != nullptr) state.take_evidence(verdict, *ref);
  }
  if (verdict.evidence.empty()) {  // the library gave up before any QP failed
    verdict.evidence = {&odd};
    verdict.state = FaultState::stale;
    verdict.begin = verdict.known = verdict.end = odd.known;
  }
  for (FactRef* ref : mismatch.failures) {
    if (ref->is_free()) state.take_effect(verdict, *ref);
  }
  verdict.certainty = Certainty::observed;
  verdict.host = odd.host;
  verdict.device = odd.device;
  verdict.culprits = {{.host = odd.host, .device = odd.device, .process = odd.owner}};
  verdict.reasons.push_back(odd.host.text() + " used " + odd_gid + ", and " + mismatch.usual->host.text() + " " +
                            usual_gid);
}

// In each job that failed as it started, a host that has only link-local GIDs while another has routed ones.
std::vector<Mismatch> link_local_hosts(const JudgeState& state) {
  struct Gids {
    const Fact* link_local = nullptr;
    const Fact* routed = nullptr;
  };
  std::map<std::size_t, std::map<Name, Gids>> jobs;
  for (const Process& process : state.placed.processes()) {
    for (const Fact* fact : process.connections) {
      if (!fact->source.is_ip() || fact->is(GidType::ib) || process.owner.is_kernel()) continue;
      Gids& gids = jobs[process.job][fact->host];
      const Fact*& first = fact->source.is_link_local() ? gids.link_local : gids.routed;
      if (first == nullptr || fact->begin < first->begin) first = fact;
    }
  }
  std::vector<Mismatch> found;
  for (const auto& [job, hosts] : jobs) {
    const auto usual = std::ranges::find_if(hosts, [](const auto& item) { return item.second.link_local == nullptr; });
    for (const auto& [host, gids] : hosts) {
      if (gids.routed != nullptr || usual == hosts.end()) continue;
      Mismatch& mismatch = found.emplace_back(Mismatch{gids.link_local, usual->second.routed});
      state.of_job(job).each(gids.link_local->begin - rules::kUnnamedDevice,
                             gids.link_local->begin + rules::kLongestWait, [&](FactRef& ref) {
                               const bool is_end = ref->kind == FactKind::process_ended;
                               if (is_end ? ended_badly(*ref) && !killed_by_signal(*ref) && !ref->is(KilledBy::launcher)
                                          : ref->finding == FindingKind::qp_failed)
                                 mismatch.failures.push_back(&ref);
                             });
    }
  }
  return found;
}

}  // namespace

Candidates unequal_gids(JudgeState& state) {
  Candidates candidates;
  for (const Mismatch& mismatch : link_local_hosts(state)) {
    candidates.push_back({while_any_free(mismatch.failures), [&state, mismatch](Verdict& verdict) {
                            blame_gid(state, verdict, mismatch, "a link-local GID", "one with an IP address");
                          }});
  }
  std::map<std::pair<std::size_t, Name>, Mismatch> by_culprit;
  compare_ends(
      state, [](const Fact& setup) { return number(setup.get<GidType>().value_or(GidType::ib)); },
      [&](FactRef& failure, const Fact& ours, const Fact& theirs) {
        const Mismatch mismatch = ours.is(GidType::v1) ? Mismatch{&ours, &theirs} : Mismatch{&theirs, &ours};
        by_culprit.try_emplace({failure.at.job, mismatch.odd->host}, mismatch)
            .first->second.failures.push_back(&failure);
      });
  for (const auto& [key, mismatch] : by_culprit) {
    candidates.push_back({while_any_free(mismatch.failures), [&state, mismatch = mismatch](Verdict& verdict) {
                            blame_gid(state, verdict, mismatch, "a GID of RoCE v1", "one of RoCE v2");
                          }});
  }
  return candidates;
}

Candidates unequal_mtus(JudgeState& state) {
  std::map<std::size_t, Mismatch> by_job;
  compare_ends(
      state, [](const Fact& setup) { return setup.value; },
      [&](FactRef& failure, const Fact& ours, const Fact& theirs) {
        by_job.try_emplace(failure.at.job, Mismatch{&ours, &theirs}).first->second.failures.push_back(&failure);
      });
  Candidates candidates;
  for (const auto& [job, found] : by_job) {
    candidates.push_back({while_any_free(found.failures), [&state, mismatch = found](Verdict& verdict) {
                            const auto& [ours, theirs, failures] = mismatch;
                            verdict.cause = FaultCause::mtu;
                            for (FactRef* failure : failures) {
                              if (failure->is_free()) state.take_evidence(verdict, *failure);
                            }
                            verdict.certainty = Certainty::observed;
                            verdict.device = ours->device;
                            verdict.target = between(ours->host, theirs->host);
                            verdict.reasons.push_back(ours->host.text() + " connected its QP with an MTU of " +
                                                      std::to_string(ours->value) + ", and " + theirs->host.text() +
                                                      " with " + std::to_string(theirs->value));
                          }});
  }
  return candidates;
}

}  // namespace cmwatch
