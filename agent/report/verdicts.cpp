#include "agent/report/verdicts.h"

#include <algorithm>

#include "agent/judge/judge.h"
#include "agent/judge/rules.h"
#include "agent/judge/wording.h"
#include "agent/report/conclusion.h"
#include "agent/report/qp_pairs.h"
#include "probes/events/text.h"
#include "probes/events/time_text.h"

namespace cmwatch {
namespace {

constexpr std::size_t kMaxFaults = 50'000;

// `all` are the verdicts' faults, in their order.
void attribute_findings(const std::vector<Verdict>& verdicts, const std::vector<Fault>& all, Report& report) {
  std::map<std::pair<Name, std::uint64_t>, const Fault*> by_fact;
  for (const FindingGroup& group : report.findings) by_fact[{group.host, group.example.fact.id}] = nullptr;
  for (std::size_t i = 0; i < verdicts.size(); ++i) {
    verdicts[i].for_each_fact([&](const Fact& fact) {
      if (const auto wanted = by_fact.find({fact.host, fact.id}); wanted != by_fact.end() && fact.id != 0)
        wanted->second = &all[i];
    });
  }
  std::vector<FindingGroup> kept;
  for (FindingGroup& group : report.findings) {
    const Fault* fault = by_fact.at({group.host, group.example.fact.id});
    if (fault != nullptr) attribute(group.example, *fault);
    // The verdict has withdrawn this conclusion of one host.
    const bool is_withdrawn = group.example.kind == FindingKind::peer_down && fault != nullptr &&
                              fault->blame() == Blame::local_device && fault->host == group.host;
    if (!is_withdrawn) kept.push_back(std::move(group));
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

void add_tiles(Facts facts, std::span<const Verdict* const> selected, Report& report) {
  const Verdict& worst = *selected.front();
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
    if (fact.kind == FactKind::process_ended && &fact != worst.evidence.front()) return;
    mark(fact.host, fact.device, Role::hit);
    Nanos& first = failed.try_emplace(fact.host, fact.known).first->second;
    first = std::min(first, fact.known);
  });
  for (const Verdict* other : selected.subspan(1)) {
    other->for_each_fact([&](const Fact& fact) {
      if (fact.finding == FindingKind::qp_failed) mark(fact.host, fact.device, Role::hit);
    });
  }
  for (const Culprit& culprit : worst.culprits)
    mark(culprit.host.empty() && !culprit.address.empty() ? Name(culprit.address.text()) : culprit.host, culprit.device,
         Role::culprit);
  std::multimap<Nanos, HostTile*> by_time;
  for (const auto& [host, time] : failed) by_time.emplace(time, &tiles[host]);
  std::size_t place = 0;
  for (const auto& [time, tile] : by_time)
    std::tie(tile->failed, tile->place) = std::pair(time, time == 0 ? 0 : ++place);
  for (const std::string& host : report.conclusion.blind) tiles[host].is_blind = true;
  report.tiles.reserve(tiles.size());
  for (auto& [host, tile] : tiles) {
    tile.name = host.text();
    if (!host.empty()) report.tiles.push_back(std::move(tile));
  }
}

// What ended a job comes before what befell it later, however much worse that is.
void put_first_failure_first(std::vector<std::size_t>& order, const std::vector<Verdict>& verdicts) {
  auto first = order.begin();
  for (auto other = order.begin(); other != order.end(); ++other) {
    const Verdict& earlier = verdicts[*other];
    const bool same_job = std::ranges::find_first_of(earlier.jobs, verdicts[order.front()].jobs) != earlier.jobs.end();
    const Nanos lead = verdicts[*first].begin - earlier.known;
    if (same_job && is_calendar_time(earlier.known) && lead > rules::kClockSkew && lead < rules::kLongestWait)
      first = other;
  }
  if (first != order.end()) std::rotate(order.begin(), first, first + 1);
}

// In place, since a fault is large and there may be one for each host.
std::vector<Fault> in_order(std::vector<Fault> faults, std::vector<std::size_t> order) {
  for (std::size_t place = 0; place < order.size(); ++place) {
    std::size_t& from = order[place];
    while (from < place) from = order[from];  // an earlier swap has moved it
    if (from != place) std::swap(faults[place], faults[from]);
  }
  faults.resize(order.size());
  return faults;
}

}  // namespace

void add_verdicts(Facts facts, const AnalysisOptions& options, const Inquiry& inquiry, Report& report) {
  Nanos now = 0;
  for (const Fact* fact : facts) now = std::max(now, fact->kind != FactKind::unwatched ? fact->last : 0);
  const Placed placed(facts);
  const std::vector<Verdict> verdicts = judge(placed, {now, true}).verdicts;
  std::vector<Fault> all;
  std::vector<std::size_t> order;
  all.reserve(verdicts.size());
  for (const Verdict& verdict : verdicts) {
    if (is_selected(verdict, options)) order.push_back(all.size());
    all.push_back(fault_of(verdict));
  }
  attribute_findings(verdicts, all, report);
  std::ranges::sort(order, [&](std::size_t a, std::size_t b) { return does_more_harm(all[a], all[b]); });
  put_first_failure_first(order, verdicts);
  if (order.size() > kMaxFaults) {
    report.warnings.push_back("Left out " + counted(order.size() - kMaxFaults, "more fault") + "; narrow the input.");
    order.resize(kMaxFaults);
  }
  std::vector<const Verdict*> selected;
  for (const std::size_t index : order) {
    selected.push_back(&verdicts[index]);
    if (!verdicts[index].caveat.empty()) report.warnings.push_back(verdicts[index].caveat);
  }
  report.faults = in_order(std::move(all), order);
  Proof proof = gather_proof(facts, placed, verdicts, selected, options, inquiry);
  report.conclusion = conclude(placed, selected, report.faults, proof, options, inquiry);
  add_progress(placed, options, inquiry, report);
  report.joined_qps = failed_qp_pairs(placed, options);
  std::ranges::move(proof.warnings, std::back_inserter(report.warnings));
  if (selected.empty()) return;
  add_common_causes(report);
  add_tiles(facts, selected, report);
}

}  // namespace cmwatch
