#include "agent/analysis/diagnosis/losses.h"

#include <algorithm>

#include "agent/analysis/diagnosis/silences.h"

namespace cmwatch {
namespace {

using Edge = std::pair<Node, Node>;

std::string text_of(const Node& node) {
  return node.first.empty() && node.second.empty() ? "this host" : node.first.text() + node.second.text();
}

// A peer that was watched, and missed no packet, is not where they go missing.
std::set<Edge> lossy_paths(const Casework& work, const Verdict& verdict) {
  std::set<Edge> paths;
  verdict.for_each_fact([&](const Fact& fact) {
    if (fact.peer.empty() || fact.peer == fact.source) return;
    const Name host = work.topology.locate(fact.peer).host;
    const auto theirs = work.on_host(host, verdict.begin - rules::kSpread, until(verdict));
    const bool missed = std::ranges::any_of(theirs, [&](const Clue* clue) {
      return clue->fact->kind == FactKind::packets_missed && clue->fact->last >= verdict.begin;
    });
    if (host.empty() || missed || !work.sight.saw(host, sight::kQps, verdict.begin, verdict.known))
      paths.insert({{verdict.host, {}}, host.empty() ? Node{{}, fact.peer} : Node{host, {}}});
  });
  return paths;
}

void locate(const Casework& work, Verdict& verdict, const std::set<Edge>& paths) {
  std::map<Node, std::size_t> touched;
  for (const auto& [from, to] : paths) ++touched[from], ++touched[to];
  const auto hub = std::ranges::find_if(touched, [&](const auto& node) { return node.second == paths.size(); });
  if (hub == touched.end()) {
    verdict.target =
        paths.empty() ? "from " + text_of({verdict.host, {}}) : "between " + std::to_string(touched.size()) + " hosts";
    return;
  }
  const auto& [from, to] = *paths.begin();
  if (touched.size() == 2) {
    verdict.target = paths.size() == 1 ? "from " + text_of(from) + " to " + text_of(to)
                                       : "between " + text_of(from) + " and " + text_of(to);
    if (paths.size() == 1 && to.first.empty()) verdict.peer = to.second;
    return;
  }
  const auto outbound = static_cast<std::size_t>(std::ranges::count(paths, hub->first, &Edge::first));
  verdict.target = (outbound == 0              ? "on their way to "
                    : outbound == paths.size() ? "on their way from "
                                               : "to and from ") +
                   text_of(hub->first);
  // One host's count alone does not tell its own port from the switch behind it.
  const bool is_seen_at_both_ends =
      std::ranges::all_of(paths, [](const Edge& path) { return !path.second.first.empty(); });
  if (is_seen_at_both_ends || outbound == 0)
    verdict.culprits = {hub->first.first.empty() ? work.topology.locate(hub->first.second)
                                                 : Entity{hub->first.first, verdict.device}};
}

}  // namespace

void locate_losses(Casework& work) {
  struct Group {
    Verdict* verdict;
    std::set<Edge> paths;
  };
  std::map<Name, std::vector<Group>> by_rail;
  for (Verdict& verdict : work.verdicts) {
    if (verdict.cause != FaultCause::lossy) continue;
    const std::set<Edge> paths = lossy_paths(work, verdict);
    std::set<Node> nodes;
    for (const auto& [from, to] : paths) nodes.insert({from, to});
    std::vector<Group>& groups = by_rail[verdict.device];
    const auto same = std::ranges::find_if(groups, [&](const Group& group) {
      const auto shares = [&](const Edge& path) { return nodes.contains(path.first) || nodes.contains(path.second); };
      return verdict.begin - rules::kClockSkew <= until(*group.verdict) && group.verdict->host != verdict.host &&
             std::ranges::any_of(group.paths, shares);
    });
    if (same == groups.end()) {
      groups.push_back({&verdict, paths});
      continue;
    }
    work.merge(*same->verdict, verdict);
    same->paths.insert(paths.begin(), paths.end());
  }
  for (const auto& [rail, groups] : by_rail) {
    for (const auto& [verdict, paths] : groups) locate(work, *verdict, paths);
  }
}

}  // namespace cmwatch
