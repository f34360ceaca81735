#include "agent/judge/timeouts.h"

namespace cmwatch {
namespace {

std::size_t least_peers(const PlacedFact& at) {
  // Failures that were counted together have the candidates of the first alone.
  if (!at.is_ambiguous() || at->last != at->known) return 1;
  const std::uint32_t most = std::ranges::max(at.targets, {}, &Target::qps).qps;
  return std::clamp<std::size_t>((at->count + most - 1) / most, 1, at.targets.size());
}

bool may_lead_to_unseen(const PlacedFact& at) {
  return std::ranges::any_of(at.targets, [&](const Target& target) { return !target.port->host->was_up(at.time); });
}

}  // namespace

Timeouts::Timeouts(const JudgeState& state, bool all_are_first)
    : towards_(state.placed.hosts().size()), seen_by_(towards_.size()), failing_devices_(towards_.size()) {
  std::map<std::tuple<std::size_t, int, Address, Name, std::size_t, const FactRef*>, std::vector<FactRef*>> by_path;
  for (const rules::Row& row : rules::rows()) {
    for (FactRef* ref : row.scope == rules::Scope::path ? state.of_kind(row.needs) : FactRefs()) {
      const PlacedFact& at = ref->at;
      const Address& peer = at.targets.size() == 1 ? at.targets.front().port->address : at->peer;
      if (ref->is_free())
        by_path[{at.host->index, at->boot, peer, at->device, at.job, at.is_ambiguous() ? ref : nullptr}].push_back(ref);
    }
  }
  for (auto& [path, facts] : by_path) {
    std::ranges::sort(facts);
    PeerTimeout* timeout = nullptr;
    auto wholly_silent = facts.begin();  // the next failure that is not of the data plane
    for (auto at = facts.begin(); at != facts.end(); ++at) {
      const Fact& fact = ***at;
      if (timeout == nullptr || !timeout->episode.takes(fact))
        timeout = &all_.emplace_back(PeerTimeout{
            {}, true, all_are_first || !(*at)->follows, may_lead_to_unseen((*at)->at), least_peers((*at)->at)});
      // Small messages prove nothing about a QP's traffic, unless the peer had stopped answering those too.
      wholly_silent = std::find_if(std::max(at, wholly_silent), facts.end(),
                                   [](const FactRef* ref) { return !rules::is_data_plane((*ref)->kind); });
      const rules::Row& row = *rules::row_for(fact.kind);
      const bool answers_count =
          !timeout->of_data || (wholly_silent != facts.end() && (**wholly_silent)->known < fact.last + row.quiet);
      timeout->episode.add(**at, state.mending(fact, answers_count ? FactKind::answered : row.ended_by));
      timeout->of_data = timeout->of_data && rules::is_data_plane(fact.kind);
    }
  }
  std::ranges::sort(all_, {}, [](const PeerTimeout& timeout) { return &timeout.first(); });
  for (const PeerTimeout& timeout : all_) {
    const PlacedFact& at = timeout.at();
    for (const Target& target : at.targets) {
      TimeoutList& list = towards_[target.host];
      if (list.empty() || list.back() != &timeout) list.push_back(&timeout);
    }
    seen_by_[at.host->index].push_back(&timeout);
    if (timeout.is_first) failing_devices_[at.host->index].insert(at->device);
  }
  for (TimeoutList& list : towards_) list.shrink_to_fit();
}

Name Timeouts::device_at(const PeerTimeout& timeout, const Host& host) const {
  const Name& known = timeout.at().target_on(host)->port->device;
  const Name& ours = timeout.first()->device;
  const std::set<Name>& failing = failing_devices_[host.index];
  return !known.empty() ? known : failing.size() == 1 && !host.devices.contains(ours) ? *failing.begin() : ours;
}

std::vector<TimeoutList> runs_of(const TimeoutList& timeouts) {
  std::vector<TimeoutList> runs;
  Nanos closes = -kLatestTime;
  bool is_mended = false;
  for (const PeerTimeout* timeout : timeouts) {
    const PlacedFact& at = timeout->at();
    const PlacedFact* first = runs.empty() ? nullptr : &runs.back().front()->at();
    const bool one_clock = first != nullptr && first->host == at.host && (*first)->boot == at->boot &&
                           (*first)->is_from_log() == at->is_from_log();
    const bool goes_on =
        one_clock ? at->known < closes || (!is_mended && at->known == closes)
                  : first != nullptr && (at.time == 0 || first->time == 0 || at->begin - rules::kClockSkew <= closes);
    // A job's QPs each begin to wait when they next have something to send.
    const PeerTimeout* before = first != nullptr ? runs.back().back() : nullptr;
    const bool same_job = before != nullptr && timeout->is_of_job() && before->at().job == at.job &&
                          at->known - before->first()->known < rules::kUnnamedDevice / 2;
    if (!goes_on && !same_job) {
      runs.emplace_back();
      closes = -kLatestTime;
    }
    runs.back().push_back(timeout);
    const Nanos own = timeout->episode.closes();
    if (own >= closes) is_mended = timeout->episode.is_over();
    closes = std::max(closes, own);
  }
  return runs;
}

}  // namespace cmwatch
