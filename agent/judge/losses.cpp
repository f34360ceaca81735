// A device counts the packets that it sends again, and not where they were lost. Several hosts' counts show that.
#include "agent/judge/causes.h"

namespace cmwatch {
namespace {

using LossyPath = std::pair<const Host*, const Host*>;

struct SharedLoss {
  std::vector<Group> senders{};
  std::map<LossyPath, const Port*> paths{};  // each with the port that it leads to
};

// A peer that was watched, and missed no packet, is not where they go missing.
std::map<LossyPath, const Port*> lossy_paths(const JudgeState& state, const Group& sender) {
  const FactRef& first = sender.episode.first();
  const Nanos until = sender.episode.until();
  std::map<LossyPath, const Port*> paths;
  for (const FactRef* ref : state.on_host(*first.at.host, first->begin - rules::kSpread, later(until, kSecond))) {
    const Fact& fact = **ref;
    const bool is_ours =
        fact.kind == FactKind::packets_lost || (fact.kind == FactKind::uses_device && fact.is(FactKind::packets_lost));
    if (!is_ours || fact.last < first->begin || !may_be_same(fact.device, sender.device) ||
        ref->at.targets.size() != 1 || fact.peer == fact.source)
      continue;
    const Port* port = ref->at.targets.front().port;
    const bool missed = std::ranges::any_of(
        state.on_host(*port->host, -kLatestTime, later(until, rules::kClockSkew)), [&](const FactRef* theirs) {
          return (*theirs)->kind == FactKind::packets_missed && (*theirs)->last >= first->begin &&
                 may_be_same((*theirs)->device, port->device);
        });
    if (missed || !port->host->saw(sight::kQps, first->begin, first->known)) paths[{first.at.host, port->host}] = port;
  }
  return paths;
}

void locate(Verdict& verdict, const SharedLoss& loss) {
  const auto& paths = loss.paths;
  std::map<const Host*, std::size_t> touched;
  for (const auto& [path, port] : paths) ++touched[path.first], ++touched[path.second];
  const auto hub = std::ranges::find_if(touched, [&](const auto& item) { return item.second == paths.size(); });
  if (hub == touched.end()) {
    verdict.target = paths.empty() ? "from " + loss.senders.front().episode.first().at.host->text()
                                   : "between " + std::to_string(touched.size()) + " hosts";
    return;
  }
  const auto& [from, to] = paths.begin()->first;
  if (touched.size() == 2) {
    verdict.target =
        paths.size() == 1 ? "from " + from->text() + " to " + to->text() : between(from->text(), to->text());
    if (paths.size() == 1 && !to->is_placed()) verdict.peer = to->address;
    return;
  }
  const Host& host = *hub->first;
  const auto outbound = static_cast<std::size_t>(
      std::ranges::count_if(paths, [&](const auto& path) { return path.first.first == &host; }));
  verdict.target = (outbound == 0              ? "on their way to "
                    : outbound == paths.size() ? "on their way from "
                                               : "to and from ") +
                   host.text();
  const auto inbound = std::ranges::find_if(paths, [&](const auto& path) { return path.first.second == &host; });
  // One host's count alone does not tell its own port from the switch behind it.
  const bool is_seen_at_both_ends = std::ranges::all_of(
      paths, [&](const auto& path) { return path.first.second->saw(sight::kQps, verdict.begin, verdict.known); });
  if (inbound != paths.end()) {
    verdict.culprits = {{host.name, inbound->second->device, host.address}};
  } else if (is_seen_at_both_ends) {
    verdict.culprits = {{host.name, verdict.device}};
  }
}

}  // namespace

Candidates losses(JudgeState& state) {
  std::vector<SharedLoss> found;
  for (Group& sender : group_facts(state, {rules::row_for(FactKind::packets_lost), 1})) {
    const FactRef& first = sender.episode.first();
    auto paths = lossy_paths(state, sender);
    std::set<const Host*> hosts;
    for (const auto& [path, port] : paths) hosts.insert({path.first, path.second});
    auto same = std::ranges::find_if(found, [&](const SharedLoss& loss) {
      const auto goes_on = [&](const Group& other) {
        return first->begin - rules::kClockSkew <= other.episode.until() &&
               other.episode.first().at.host != first.at.host;
      };
      const auto shares = [&](const auto& path) {
        return hosts.contains(path.first.first) || hosts.contains(path.first.second);
      };
      return std::ranges::any_of(loss.senders, goes_on) && std::ranges::any_of(loss.paths, shares);
    });
    if (same == found.end()) same = found.emplace(found.end());
    same->senders.push_back(std::move(sender));
    same->paths.merge(paths);
  }
  Candidates candidates;
  for (SharedLoss& each : found) {
    const FactRef& first = each.senders.front().episode.first();
    candidates.push_back({while_free(first), [&state, loss = std::move(each)](Verdict& verdict) {
                            verdict.cause = FaultCause::lossy;
                            verdict.device = loss.senders.front().device;
                            for (const Group& sender : loss.senders) {
                              state.take_evidence(verdict, sender.episode);
                              if (verdict.device != sender.device) verdict.device = {};
                            }
                            locate(verdict, loss);
                          }});
  }
  return candidates;
}

}  // namespace cmwatch
