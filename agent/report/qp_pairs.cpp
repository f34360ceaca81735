#include "agent/report/qp_pairs.h"

#include "agent/analysis/selection.h"

namespace cmwatch {

std::vector<JoinedQps> failed_qp_pairs(const Placed& placed, const AnalysisOptions& options) {
  constexpr std::size_t kMaxPairsListed = 20;
  std::map<std::tuple<Name, Name, Name, Name, QpFailure>, JoinedQps> pairs;
  for (const PlacedFact& at : placed.facts()) {
    const auto cause = at->get<QpFailure>();
    if (!cause || !at->qps || at->qps->owners.empty() || !is_selected(*at.fact, options)) continue;
    for (const QpRef& qp : at->qps->owners.front().qps) {
      const Placed::ListedQp* other = placed.other_end(*at.fact, qp);
      if (other == nullptr || other->host == at.host) continue;
      const std::string theirs = other->process->owner.text();
      const JoinedQps first{{at->host.text(), at->device.text(), at->owner.text(), qp.number},
                            {other->host->name.text(), other->fact->device.text(), theirs, qp.remote},
                            *cause};
      JoinedQps& joined =
          pairs.try_emplace({at->host, at->device, other->host->name, other->fact->device, *cause}, first)
              .first->second;
      joined.count += at->count;
      if (joined.failed.owner != first.failed.owner) joined.failed.owner = kSeveralOwners;
      if (joined.other.owner != theirs) joined.other.owner = kSeveralOwners;
      break;  // they all lead to one peer
    }
  }
  std::vector<JoinedQps> list;
  list.reserve(pairs.size());
  for (auto& [key, joined] : pairs) list.push_back(std::move(joined));
  std::ranges::stable_sort(list, std::greater(), &JoinedQps::count);
  list.resize(std::min(list.size(), kMaxPairsListed));
  return list;
}

}  // namespace cmwatch
