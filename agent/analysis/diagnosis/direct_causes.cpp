#include "agent/analysis/diagnosis/direct_causes.h"

#include <algorithm>

namespace cmwatch {
namespace {

using rules::Scope;

bool is_hang(FactKind kind) {
  return kind == FactKind::destroy_waits || kind == FactKind::destroy_waits_unseen || kind == FactKind::hang_symptom ||
         kind == FactKind::hung_task;
}

struct Group {
  Episode episode;
  Name device;
  std::uint8_t port = 0;
  bool has_several_devices = false;
};

std::vector<Group> episodes_of(const Casework& work, std::span<const rules::Row> rows) {
  std::vector<Clue*> clues;
  for (const rules::Row& row : rows)
    std::ranges::copy_if(work.of_kind(row.needs), std::back_inserter(clues), &Clue::is_free);
  if (rows.size() > 1) std::ranges::stable_sort(clues, {}, [](const Clue* clue) { return clue->fact->known; });
  std::vector<Group> groups;
  std::map<std::tuple<Name, int, Address, std::uint16_t>, std::vector<std::size_t>> lasting;
  for (Clue* clue : clues) {
    const Fact& fact = *clue->fact;
    const rules::Row& row = *rules::row_for(fact.kind);
    // A program's word is kept apart, so that it can neither strengthen nor prolong what was seen.
    const int clock = 2 * fact.boot + (fact.grade == Grade::claimed ? 1 : 0);
    const bool by_server = row.scope == Scope::server;
    const Name& where = by_server && fact.peer.empty() && fact.owner.is_program ? clue->job
                        : by_server && !fact.peer.empty()                       ? Name()
                                                                                : fact.host;
    auto& candidates = lasting[{where, clock, by_server ? fact.peer : Address(),
                                fact.kind == FactKind::backlog_overflowed ? fact.service : 0}];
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
    group.episode.add(*clue, work.mending(fact, row.ended_by));
  }
  return groups;
}

// A program that logs a reject has given up on it.
bool stands(Casework& work, const Episode& episode, const rules::Row& row) {
  const Fact& first = *episode.clues.front()->fact;
  if (row.refuted != rules::Refuted::unless_repeated)
    return row.grace == 0 || work.moment_of(first).is_last || work.has_come(first.known + row.grace, first);
  if (first.is_from_log()) return true;
  const bool repeated = episode.clues.size() > 1 || first.count > 1;
  const bool mended_at_once = episode.is_over() && episode.until() < first.known + row.grace;
  return repeated && !mended_at_once && work.has_come(first.known + row.grace, first);
}

void name_culprit(const Casework& work, Verdict& verdict, Scope scope) {
  const Fact& first = *verdict.evidence.front();
  const auto all_have = [&](auto member) {
    return std::ranges::all_of(verdict.evidence, [&](const Fact* f) { return f->*member == first.*member; });
  };
  const Blame blame = blame_of(verdict.cause);
  if ((scope == Scope::server || verdict.cause == FaultCause::no_rdma_route) && all_have(&Fact::peer))
    verdict.peer = first.peer;
  if (verdict.cause == FaultCause::backlog_full) verdict.target = first.source.with_port(first.service);
  if (scope == Scope::server && !first.peer.empty() && first.service != 0 && all_have(&Fact::service))
    verdict.target = first.peer.with_port(first.service);
  if (blame == Blame::local_device) {
    verdict.culprits.push_back({verdict.host, verdict.device});
  } else if (blame <= Blame::local_application) {
    verdict.culprits.push_back({.host = verdict.host, .process = all_have(&Fact::owner) ? first.owner : Owner()});
  } else if (blame == Blame::peer_application && !first.peer.empty()) {
    verdict.culprits.push_back({.host = work.topology.locate(first.peer).host, .address = first.peer});
  }
}

// A hang is what a stall is for the host, so the fault lasts until both are over.
bool prolongs(const Verdict& verdict, const Fact& fact) {
  return sort_of(fact.kind) == FactSort::state && is_hang(fact.kind) && verdict.cause == FaultCause::sends_stuck;
}

void take_what_follows(Casework& work, Verdict& verdict) {
  const Fact& first = *verdict.evidence.front();
  for (Clue* clue : work.on_host(verdict.host, verdict.begin - rules::kUnseenRetries)) {
    const Fact& fact = *clue->fact;
    if (fact.known - rules::kSpread > until(verdict)) break;
    if (clue->verdict != nullptr || fact.boot != first.boot || !rules::may_follow_from_device(fact.kind)) continue;
    if (first.grade == Grade::claimed && fact.owner != first.owner) continue;
    if (fact.kind == FactKind::uses_device && fact.value > number(FactKind::no_manager)) continue;  // of a lesser fault
    if (fact.kind == FactKind::hang_symptom && fact.status == number(Cause::unacked_events)) continue;
    // A link that was down for a while had a fault of its own before it lacked a manager.
    if (verdict.cause == FaultCause::no_manager && fact.kind == FactKind::link_down && fact.known >= verdict.known)
      continue;
    if ((fact.port != 0 && verdict.port != 0 && fact.port != verdict.port) ||
        !device_fault_fits(work, verdict, fact, fact.device, 0))
      continue;
    if (prolongs(verdict, fact) && fact.grade != Grade::claimed) {
      Episode hang;
      hang.add(*clue, nullptr);
      hang.time(verdict, work.moment_of(fact));
    } else if (sort_of(fact.kind) == FactSort::state &&
               (fact.open ? kLatestTime : fact.last - rules::kLastRetry) > until(verdict)) {
      continue;  // it has outlasted this fault, and is one of its own
    }
    Casework::take_effect(verdict, *clue);
  }
}

}  // namespace

bool device_fault_fits(const Casework& work, const Verdict& verdict, const Fact& fact, const Name& device, Nanos skew) {
  const Fact& first = *verdict.evidence.front();
  if (!may_be_same(verdict.device, device)) return false;
  const bool is_unnamed = device.empty() && !verdict.device.empty() && !work.topology.has_one_device(verdict.host);
  if (is_unnamed && !is_hang(fact.kind) && fact.known > verdict.known + rules::kUnnamedDevice) return false;
  // What may never have left says nothing of a peer, however long ago a stall began to show.
  const bool may_not_have_left =
      fact.kind == FactKind::unanswered && fact.grade == Grade::inferred && verdict.cause == FaultCause::sends_stuck;
  const Nanos lead = fact.kind == FactKind::gid_changed ? rules::kUnnamedDevice
                     : may_not_have_left                ? rules::kUnseenRetries
                                                        : rules::row_for(first.kind)->lead;
  const bool is_retried = fact.finding == FindingKind::qp_failed || fact.finding == FindingKind::connection_lost;
  const Nanos lag = is_retried ? rules::kLastRetry : fact.kind == FactKind::hang_symptom ? rules::kUnnamedDevice : 0;
  const auto fits = [&](Nanos begin, Nanos end) {
    return (may_not_have_left ? fact.last : fact.known) + lead + skew >= begin && fact.begin - lag - skew <= end;
  };
  // Between its outages, a link that flaps works.
  if (verdict.cause != FaultCause::flapping || fact.kind == FactKind::packets_lost)
    return fits(verdict.begin, until(verdict));
  return std::ranges::any_of(verdict.evidence, [&](const Fact* down) {
    return fits(down->begin, down->open ? kLatestTime : down->last + kSecond);
  });
}

void find_direct_cause(Casework& work, std::span<const rules::Row> rows) {
  const rules::Row& row = rows.front();
  for (const Group& group : episodes_of(work, rows)) {
    // An earlier verdict of this cause may have taken it since.
    if (!group.episode.clues.front()->is_free() || !stands(work, group.episode, row)) continue;
    Verdict& verdict = work.open(row.cause);
    work.take_evidence(verdict, group.episode);
    if (!group.episode.clues.front()->fact->is_from_log() && row.scope == Scope::server) verdict.known += row.grace;
    verdict.device = group.device;
    verdict.port = row.scope == Scope::device ? group.port : 0;
    name_culprit(work, verdict, row.scope);
    if (row.scope == Scope::device) take_what_follows(work, verdict);
  }
}

void find_flapping(Casework& work) {
  std::map<std::tuple<Name, int, Name, int>, std::vector<Clue*>> by_port;
  for (Clue* clue : work.of_kind(FactKind::link_down)) {
    const Fact& down = *clue->fact;
    if (!clue->is_free() || down.status == kWhileBooting || down.grade == Grade::claimed) continue;
    auto& downs = by_port[{down.host, down.boot, down.device, down.port}];
    if (downs.empty() || (!downs.back()->fact->open && downs.back()->fact->last <= down.known)) downs.push_back(clue);
  }
  for (const auto& [port, downs] : by_port) {
    for (std::size_t next = 0; next + rules::kSeveral <= downs.size();) {
      const Fact& third = *downs[next + rules::kSeveral - 1]->fact;
      if (third.begin - downs[next]->fact->begin > rules::kFlapWindow) {
        ++next;
        continue;
      }
      Episode episode(rules::kFlapQuiet);
      while (next < downs.size() && (episode.clues.size() < rules::kSeveral || episode.takes(*downs[next]->fact)))
        episode.add(*downs[next++], nullptr);
      Verdict& verdict = work.open(FaultCause::flapping);
      work.take_evidence(verdict, episode);
      verdict.known = third.known;
      verdict.device = third.device;
      verdict.port = third.port;
      verdict.ending = "the link has stayed up since";
      verdict.reasons.push_back("it went down " + std::to_string(episode.clues.size()) + " times");
      name_culprit(work, verdict, Scope::device);
      take_what_follows(work, verdict);
    }
  }
}

void find_retold_causes(Casework& work) {
  if (work.of_kind(FactKind::retold).empty()) return;
  std::multimap<Name, Verdict*> own;
  for (Verdict& verdict : work.verdicts) {
    if (!verdict.evidence.empty()) own.emplace(verdict.host, &verdict);
  }
  std::map<std::pair<Name, std::int64_t>, Verdict*> told;
  for (Clue* clue : work.of_kind(FactKind::retold)) {
    const Fact& fact = *clue->fact;
    const auto cause = to_enum<FaultCause>(fact.status).value_or(FaultCause::unexplained);
    const auto [at, end] = own.equal_range(fact.host);
    const auto known = std::find_if(at, end, [&](const auto& item) {
      const Verdict& ours = *item.second;
      return blame_of(ours.cause) == blame_of(cause) && may_be_same(ours.device, fact.device) &&
             (ours.peer.empty() || fact.peer.empty() || ours.peer == fact.peer) &&
             ours.begin - rules::kSpread <= fact.last && fact.begin - rules::kSpread <= until(ours);
    });
    if (known != end) {
      Verdict& ours = *known->second;  // that agent saw more than its host's log shows
      if (ours.cause == cause && fact.grade != Grade::inferred) ours.certainty = Certainty::observed;
      if (!ours.device.empty() || blame_of(cause) != Blame::local_device) continue;
      ours.device = ours.culprits.front().device = fact.device;
      ours.port = fact.port;
      continue;
    }
    Verdict*& verdict = told[{fact.host, fact.value}];
    if (verdict != nullptr) {
      Casework::take_effect(*verdict, *clue);
      continue;
    }
    const bool is_stale = fact.ending.text().starts_with("no more evidence");
    verdict = &work.open(cause);
    *verdict = {.cause = cause,
                .certainty = fact.grade == Grade::inferred ? Certainty::suspected : Certainty::observed,
                .state = fact.ending.empty() ? FaultState::active
                         : is_stale          ? FaultState::stale
                                             : FaultState::over,
                .evidence = {&fact},
                .host = fact.host,
                .device = fact.device,
                .port = fact.port,
                .begin = fact.begin,
                .known = fact.known,
                .end = fact.last,
                .ending = fact.ending.text()};
    name_culprit(work, *verdict, fact.peer.empty() ? Scope::host : Scope::server);
    if (blame_of(cause) == Blame::peer_or_path && !fact.peer.empty())
      verdict->culprits.push_back({.address = fact.peer});
  }
}

}  // namespace cmwatch
