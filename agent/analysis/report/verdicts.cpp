#include "agent/analysis/report/verdicts.h"

#include <algorithm>

#include "agent/analysis/diagnosis/judge.h"
#include "agent/analysis/diagnosis/wording.h"
#include "probes/events/text.h"
#include "probes/events/time_text.h"

namespace cmwatch {
namespace {

constexpr std::size_t kMaxFaults = 50'000;

// The report's faults are still those of the verdicts, in their order.
void attribute_findings(const std::vector<Verdict>& verdicts, Report& report) {
  std::map<std::pair<std::string_view, std::uint64_t>, const Fault*> by_fact;
  for (const FindingGroup& group : report.findings) by_fact[{group.host, group.example.fact}] = nullptr;
  for (std::size_t i = 0; i < verdicts.size(); ++i) {
    verdicts[i].for_each_fact([&](const Fact& fact) {
      if (const auto wanted = by_fact.find({fact.host.text(), fact.id}); wanted != by_fact.end() && fact.id != 0)
        wanted->second = &report.faults[i];
    });
  }
  std::vector<const Fault*> faults;
  for (const FindingGroup& group : report.findings) faults.push_back(by_fact.at({group.host, group.example.fact}));
  std::vector<FindingGroup> kept;
  for (std::size_t i = 0; i < faults.size(); ++i) {
    Finding& example = report.findings[i].example;
    if (faults[i] != nullptr) attribute(example, *faults[i]);
    // The verdict has withdrawn this conclusion of one host.
    const bool is_withdrawn = example.kind == FindingKind::peer_down && faults[i] != nullptr &&
                              faults[i]->blame() == Blame::local_device && faults[i]->host == report.findings[i].host;
    if (!is_withdrawn) kept.push_back(std::move(report.findings[i]));
  }
  report.findings = std::move(kept);
}

std::uint64_t failures_in(const Fault& fault) {
  using enum FindingKind;
  std::uint64_t failures = 0;
  for (const auto kind : {destroy_timeout, qp_failed, qp_error, unreachable, connect_error, addr_error, route_error,
                          disconnect_timeout, rejected, abandoned}) {
    if (const auto count = fault.effects.find(kind); count != fault.effects.end()) failures += count->second;
  }
  return failures;
}

void add_common_causes(Report& report) {
  std::uint64_t all = 0;
  for (const Fault& fault : report.faults) all += failures_in(fault);
  const Fault& worst = report.faults.front();
  const bool of_device = worst.cause == FaultCause::rail || worst.blame() == Blame::local_device;
  const std::string& name = of_device ? worst.device : worst.peer;
  if (worst.hosts_hit > 1 && !name.empty() && all > 0)
    report.common_causes.push_back({of_device ? "device" : "peer", name, failures_in(worst), all, worst.hosts_hit});
}

void add_tiles(Facts facts, const Verdict& worst, Report& report) {
  using Role = HostTile::Role;
  std::map<Name, HostTile> tiles;
  for (const Fact* fact : facts) {
    HostTile& tile = tiles[fact->host];
    if (fact->kind == FactKind::has_address && !fact->device.empty()) tile.devices.try_emplace(fact->device.text());
  }
  const auto mark = [&](const Name& host, const Name& device, Role role) {
    HostTile& tile = tiles[host];
    tile.role = std::max(tile.role, role);
    if (!device.empty()) tile.devices[device.text()] = std::max(tile.devices[device.text()], role);
  };
  std::map<Name, Nanos> failed;
  worst.for_each_fact([&](const Fact& fact) {
    mark(fact.host, fact.device, Role::hit);
    Nanos& first = failed.try_emplace(fact.host, fact.known).first->second;
    first = std::min(first, fact.known);
  });
  for (const Entity& culprit : worst.culprits)
    mark(culprit.host.empty() && !culprit.address.empty() ? Name(culprit.address.text()) : culprit.host, culprit.device,
         Role::culprit);
  std::multimap<Nanos, HostTile*> in_order;
  for (const auto& [host, time] : failed) in_order.emplace(time, &tiles[host]);
  std::size_t place = 0;
  for (const auto& [time, tile] : in_order)
    std::tie(tile->failed, tile->place) = std::pair(time, time == 0 ? 0 : ++place);
  for (const std::string& host : report.conclusion.blind) tiles[host].is_blind = true;
  for (auto& [host, tile] : tiles) {
    tile.name = host.text();
    if (!host.empty()) report.tiles.push_back(std::move(tile));
  }
}

}  // namespace

void add_verdicts(Facts facts, const AnalysisOptions& options, const Inquiry& inquiry, Report& report) {
  Nanos now = 0;
  for (const Fact* fact : facts) now = std::max(now, fact->last);
  const Judgement judgement = judge(facts, Topology(facts), Sight(facts), {now, true});
  std::vector<Fault>& faults = report.faults;
  faults.reserve(judgement.verdicts.size());
  for (const Verdict& verdict : judgement.verdicts) faults.push_back(fault_of(verdict));
  attribute_findings(judgement.verdicts, report);

  const Verdict* worst = nullptr;
  std::size_t kept = 0;
  for (std::size_t i = 0; i < faults.size(); ++i) {
    if (!is_selected(judgement.verdicts[i], options)) continue;
    std::swap(faults[kept], faults[i]);
    if (kept == 0 || does_more_harm(faults[kept], faults.front())) {
      std::swap(faults.front(), faults[kept]);
      worst = &judgement.verdicts[i];
    }
    ++kept;
  }
  faults.resize(kept);
  if (kept > 0) std::sort(faults.begin() + 1, faults.end(), does_more_harm);
  if (kept > kMaxFaults) {
    report.warnings.push_back("Left out " + counted(kept - kMaxFaults, "more fault") + "; narrow the input.");
    faults.resize(kMaxFaults);
  }
  report.conclusion = conclude(worst, faults, facts, options, inquiry);
  if (worst == nullptr) return;
  add_common_causes(report);
  add_tiles(facts, *worst, report);
}

}  // namespace cmwatch
