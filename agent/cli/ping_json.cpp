// docs/prober.md describes each member. Add members freely; any other change needs a new version.
#include <cstdio>
#include <nlohmann/json.hpp>

#include "agent/cli/ping_report.h"
#include "exporters/fault_text.h"
#include "probes/events/address.h"

namespace cmwatch {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kVersion = 1;

Json times_of(const prober::Tally& tally) {
  Json times = Json::object();
  for (std::size_t row = 0; row < prober::kTimeNames.size(); ++row) {
    const auto quantiles = tally.quantiles(row);
    if (!quantiles) continue;
    Json& entry = times[std::string(prober::kTimeNames[row])];
    for (std::size_t i = 0; i < quantiles->size(); ++i) {
      entry[std::string(prober::kQuantileNames[i])] = to_seconds((*quantiles)[i]);
    }
  }
  return times;
}

Json failures_of(const prober::Tally& tally) {
  Json failures = Json::array();
  for (const auto& [message, alike] : tally.failures) {
    failures.push_back({{"count", alike.count},
                        {"phase", prober::phase_name(alike.first.phase)},
                        {"reason", alike.first.reason},
                        {"blame", alike.first.blame},
                        {"message", message},
                        {"next_check", or_null(alike.first.next_check)}});
  }
  return failures;
}

}  // namespace

void print_ping_json(const PingArguments& arguments, const PingPlan& plan, const std::vector<prober::Tally>& tallies,
                     Nanos took) {
  Json hosts = Json::array();
  bool interrupted = false;
  for (std::size_t host = 0; host < tallies.size(); ++host) {
    const prober::Tally& tally = tallies[host];
    interrupted = interrupted || tally.finished < arguments.count;
    hosts.push_back({{"host", plan.targets[host].host},
                     {"peer_device", or_null(plan.targets[host].device)},
                     {"source", or_null(host_of(tally.last.source))},
                     {"destination", or_null(tally.last.destination)},
                     {"device", or_null(tally.last.device)},
                     {"connections", tally.finished},
                     {"established", tally.established},
                     {"replied", tally.replied},
                     {"failed", tally.failed},
                     {"seconds", times_of(tally)},
                     {"failures", failures_of(tally)}});
  }
  Json untested = Json::array();
  for (const auto& [host, why] : plan.untested) untested.push_back({{"host", host}, {"reason", why}});
  const Json document{{"version", kVersion},
                      {"seconds", to_seconds(took)},
                      {"interrupted", interrupted},
                      {"hosts", hosts},
                      {"untested", untested}};
  std::puts(document.dump(2, ' ', false, Json::error_handler_t::replace).c_str());
}

}  // namespace cmwatch
