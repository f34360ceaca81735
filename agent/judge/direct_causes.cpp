// The causes that one host's facts show by themselves.
#include "agent/judge/causes.h"

namespace cmwatch {
namespace {

using rules::Scope;

// A program that logs a reject has given up on it.
bool stands(JudgeState& state, const Episode& episode, const rules::Row& row) {
  const FactRef& first = episode.first();
  if (row.refuted != rules::Refuted::unless_repeated)
    return row.grace == 0 || state.moment_of(first).is_last || state.has_come(first->known + row.grace, first);
  if (first->is_from_log()) return true;
  const bool repeated = episode.facts.size() > 1 || first->count > 1;
  const bool mended_at_once = episode.is_over() && episode.until() < first->known + row.grace;
  return repeated && !mended_at_once && state.has_come(first->known + row.grace, first);
}

void name_culprit(Verdict& verdict, const FactRef& first, Scope scope) {
  const auto all_have = [&](auto member) {
    return std::ranges::all_of(verdict.evidence, [&](const Fact* f) { return f->*member == (*first).*member; });
  };
  const Blame blame = blame_of(verdict.cause);
  if ((scope == Scope::server || verdict.cause == FaultCause::no_rdma_route) && all_have(&Fact::peer))
    verdict.peer = first->peer;
  if (verdict.cause == FaultCause::backlog_full) verdict.target = Endpoint(first->source, first->service).text();
  if (scope == Scope::server && !first->peer.empty() && first->service != 0 && all_have(&Fact::service))
    verdict.target = Endpoint(first->peer, first->service).text();
  if (blame == Blame::local_device) {
    verdict.culprits.push_back({verdict.host, verdict.device});
  } else if (blame <= Blame::local_application) {
    const Owner process = all_have(&Fact::owner) ? first->owner : Owner();
    std::set<Name> named;
    for (const Fact* fact : verdict.evidence) {
      if (named.insert(fact->host).second) verdict.culprits.push_back({.host = fact->host, .process = process});
    }
  } else if (blame == Blame::peer_application && !first->peer.empty()) {
    verdict.culprits.push_back({.host = first.at.targets.front().port->host->name, .address = first->peer});
  }
}

bool counts_as_outage(const FactRef& down) {
  return down.is_free() && down->status != kWhileBooting && down->grade < Grade::inferred;
}

}  // namespace

std::vector<Group> group_facts(const JudgeState& state, std::span<const rules::Row> rows) {
  std::vector<FactRef*> facts;
  for (const rules::Row& row : rows)
    std::ranges::copy_if(state.of_kind(row.needs), std::back_inserter(facts), &FactRef::is_free);
  if (rows.size() > 1) std::ranges::stable_sort(facts, {}, [](const FactRef* ref) { return (*ref)->known; });
  std::vector<Group> groups;
  std::map<std::tuple<const Host*, std::size_t, int, Address, std::uint16_t>, std::vector<std::size_t>> lasting;
  for (FactRef* ref : facts) {
    const Fact& fact = **ref;
    const rules::Row& row = *rules::row_for(fact.kind);
    // A program's word is kept apart, so that it can neither strengthen nor prolong what was seen.
    const int clock = 2 * fact.boot + (fact.grade == Grade::claimed ? 1 : 0);
    const bool by_server = row.scope == Scope::server;
    // A job's library is set up alike on all its hosts.
    const bool is_alike =
        fact.is_from_log() && (row.cause == FaultCause::no_transport || row.cause == FaultCause::no_device);
    const bool by_job = ((by_server && fact.peer.empty()) || is_alike) && fact.owner.is_program;
    auto& candidates =
        lasting[{by_job || (by_server && !fact.peer.empty()) ? nullptr : ref->at.host, by_job ? ref->at.job : 0, clock,
                 by_server ? fact.peer : Address(), fact.kind == FactKind::backlog_overflowed ? fact.service : 0}];
    std::erase_if(candidates, [&](std::size_t index) { return !groups[index].episode.takes(fact); });
    auto same = std::ranges::find_if(candidates, [&](std::size_t index) {
      const Group& group = groups[index];
      return by_server || row.scope == Scope::program ||
             (may_be_same(group.device, fact.device) &&
              (row.scope != Scope::device || group.port == 0 || fact.port == 0 || group.port == fact.port));
    });
    if (same == candidates.end()) {
      same = candidates.insert(candidates.end(), groups.size());
      groups.push_back({{}, fact.device, fact.port});
    }
    Group& group = groups[*same];
    if (by_server ? group.device != fact.device : !may_be_same(group.device, fact.device))
      group.has_several_devices = true;
    group.device = group.has_several_devices ? Name() : std::max(group.device, fact.device);
    group.port = std::max(group.port, fact.port);
    group.episode.add(*ref, state.mending(fact, row.ended_by));
  }
  return groups;
}

Candidates direct_causes(JudgeState& state, std::span<const rules::Row> rows) {
  Candidates candidates;
  const rules::Row& row = rows.front();
  for (Group& group : group_facts(state, rows)) {
    FactRef& first = group.episode.first();
    if (!stands(state, group.episode, row)) continue;
    candidates.push_back({while_free(first), [&state, &row, &first, group = std::move(group)](Verdict& verdict) {
                            verdict.cause = row.cause;
                            state.take_evidence(verdict, group.episode);
                            if (!first->is_from_log() && row.scope == Scope::server) verdict.known += row.grace;
                            verdict.device = group.device;
                            verdict.port = row.scope == Scope::device ? group.port : 0;
                            name_culprit(verdict, first, row.scope);
                          }});
  }
  return candidates;
}

Candidates switches(JudgeState& state) {
  std::vector<FactRef*> downs;
  std::ranges::copy_if(state.of_kind(FactKind::link_down), std::back_inserter(downs), [](const FactRef* down) {
    return counts_as_outage(*down) && (down->at.time != 0 || down->at.job != 0);
  });
  std::ranges::stable_sort(downs, {}, [](const FactRef* down) { return down->at.time != 0 ? (*down)->begin : 0; });
  // In a job's log without times, that is with no other trouble between them.
  const auto are_together = [](const FactRef& first, const FactRef& down) {
    if (first.at.time != 0 || down.at.time != 0)
      return first.at.time != 0 && down->begin <= first->begin + rules::kClockSkew;
    return first.at.job == down.at.job &&
           std::all_of(&first, &down, [](const FactRef& ref) { return sort_of(ref->kind) != FactSort::failure; });
  };
  Candidates candidates;
  for (auto first = downs.begin(); first != downs.end();) {
    const auto end =
        std::find_if(first, downs.end(), [&](const FactRef* down) { return !are_together(**first, *down); });
    std::set<std::string> hosts;
    for (auto down = first; down != end; ++down) hosts.insert((*down)->at.host->name.text());
    hosts.erase("");
    if (hosts.size() < 2) {
      ++first;
      continue;
    }
    candidates.push_back({while_free(**first), [&state, hosts, together = std::vector(first, end)](Verdict& verdict) {
                            verdict.cause = FaultCause::switch_;
                            for (FactRef* down : together) state.take_evidence(verdict, *down);
                            verdict.target = list_of(hosts);
                          }});
    first = end;
  }
  return candidates;
}

Candidates flapping_links(JudgeState& state) {
  std::map<std::tuple<Name, int, Name, int, const Fact*>, std::vector<FactRef*>> by_port;
  for (FactRef* ref : state.of_kind(FactKind::link_down)) {
    const Fact& down = **ref;
    if (!counts_as_outage(*ref)) continue;
    auto& downs = by_port[{down.host, down.boot, down.device, down.port,
                           state.success(FactKind::port_accepted, down, down.known)}];
    if (downs.empty() || (!(*downs.back())->open && (*downs.back())->last <= down.known)) downs.push_back(ref);
  }
  Candidates candidates;
  for (const auto& [port, downs] : by_port) {
    const Fact* accepted = std::get<const Fact*>(port);
    for (std::size_t next = 0; next + rules::kSeveral <= downs.size();) {
      FactRef& third = *downs[next + rules::kSeveral - 1];
      if (third->begin - (*downs[next])->begin > rules::kFlapWindow) {
        ++next;
        continue;
      }
      Episode episode(rules::kFlapQuiet);
      while (next < downs.size() && (episode.facts.size() < rules::kSeveral || episode.takes(**downs[next])))
        episode.add(*downs[next++], nullptr);
      candidates.push_back(
          {while_free(episode.first()), [&state, &third, episode, accepted](Verdict& verdict) {
             verdict.cause = FaultCause::flapping;
             state.take_evidence(verdict, episode);
             verdict.known = third->known;
             verdict.device = third->device;
             verdict.port = third->port;
             verdict.ending = "the link has stayed up since";
             if (accepted != nullptr && episode.until() <= accepted->last && accepted->known < episode.closes()) {
               verdict.state = FaultState::over;
               verdict.end = episode.until();
               verdict.ending = "its repair was accepted";
             }
             verdict.reasons.push_back("it went down " + std::to_string(episode.facts.size()) + " times");
             name_culprit(verdict, third, Scope::device);
           }});
    }
  }
  return candidates;
}

Candidates logged_faults(JudgeState& state) {
  std::map<std::pair<Name, std::int64_t>, std::vector<FactRef*>> by_fault;
  for (FactRef* ref : state.of_kind(FactKind::retold)) by_fault[{(*ref)->host, (*ref)->value}].push_back(ref);
  Candidates candidates;
  for (auto& [key, facts] : by_fault) {
    FactRef& first = *facts.front();
    candidates.push_back({while_free(first), [&state, &first, parts = std::move(facts)](Verdict& verdict) {
                            verdict = {.cause = first->get<FaultCause>().value_or(FaultCause::unexplained),
                                       .certainty =
                                           first->grade == Grade::inferred ? Certainty::suspected : Certainty::observed,
                                       .state = first->status == kStillActive ? FaultState::active
                                                : first->status == kWentStale ? FaultState::stale
                                                                              : FaultState::over,
                                       .evidence = {first.at.fact},
                                       .host = first->host,
                                       .device = first->device,
                                       .port = first->port,
                                       .begin = first->begin,
                                       .known = first->known,
                                       .end = first->last,
                                       .ending = first->ending.text()};
                            first.verdict = &verdict;
                            for (FactRef* part : std::span(parts).subspan(1)) state.take_effect(verdict, *part);
                            state.taken.clear();  // the agent that wrote it has weighed its effects
                            name_culprit(verdict, first, first->peer.empty() ? Scope::host : Scope::server);
                            if (blame_of(verdict.cause) == Blame::peer_or_path && !first->peer.empty())
                              verdict.culprits.push_back({.address = first->peer});
                          }});
  }
  return candidates;
}

}  // namespace cmwatch
