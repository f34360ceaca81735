#include "agent/cli/ping_targets.h"

#include <ifaddrs.h>

#include <algorithm>
#include <bit>

#include "agent/cli/fleet_access.h"
#include "agent/sources/agents/http_client.h"
#include "agent/sources/agents/slurm_job.h"
#include "probes/common/files.h"
#include "probes/common/gid_table.h"
#include "probes/common/network.h"
#include "probes/events/text.h"

namespace cmwatch {
namespace {

constexpr std::size_t kMaxAddressesOfHost = 256;

struct OwnAddress {
  std::string device;
  std::string text;
  Network subnet;
};

unsigned prefix_length(const ifaddrs& entry) {
  if (entry.ifa_addr->sa_family == AF_INET)
    return std::popcount(reinterpret_cast<const sockaddr_in*>(entry.ifa_netmask)->sin_addr.s_addr);
  unsigned length = 0;
  for (const std::uint32_t word : reinterpret_cast<const sockaddr_in6*>(entry.ifa_netmask)->sin6_addr.s6_addr32)
    length += std::popcount(word);
  return length;
}

std::vector<OwnAddress> own_addresses() {
  ifaddrs* first = nullptr;
  if (::getifaddrs(&first) != 0) return {};
  const Handle<ifaddrs, freeifaddrs> interfaces(first);
  std::vector<OwnAddress> addresses;
  for (const std::string& device : list_directory("/sys/class/infiniband")) {
    const std::string ports = "/sys/class/infiniband/" + device + "/ports/";
    for (const std::string& port : list_directory(ports)) {
      for (const GidEntry& gid : read_gid_table(ports + port)) {
        auto subnet = gid.address.starts_with("fe80:") ? std::nullopt : Network::parse(gid.address);
        for (const ifaddrs* entry = first; subnet && entry != nullptr; entry = entry->ifa_next) {
          if (entry->ifa_addr == nullptr || !subnet->contains(*entry->ifa_addr)) continue;
          subnet->prefix = prefix_length(*entry);
          addresses.push_back({device, gid.address, *subnet});
          break;
        }
      }
    }
  }
  return addresses;
}

// The address in the target's subnet. Where all rails share one, or each is routed, that of the device of its name.
std::string source_for(const Network& target, const std::string& device, const std::vector<OwnAddress>& own) {
  const auto fit = [&](const OwnAddress& address) {
    if (address.subnet.family != target.family) return 0;
    return (address.subnet.contains(target) ? 2 : 0) + (address.device == device ? 1 : 0);
  };
  const auto best = std::ranges::max_element(own, {}, fit);
  return best != own.end() && fit(*best) > 0 ? best->text : "";
}

// Returns why there is none. The metrics have the addresses of this moment, and the facts former ones too.
std::string add_addresses(std::vector<PingTarget>& targets, const std::string& host, std::string_view metrics,
                          const std::vector<OwnAddress>& own) {
  std::string problem = "its agent knows no RDMA address";
  while (!metrics.empty() && targets.size() < kMaxAddressesOfHost) {
    const auto line = take_until(metrics, '\n');
    if (!line.starts_with("rdma_cm_address_info{")) continue;
    const std::string device = printable(until_any(after(line, "device=\""), "\""), 64);
    const std::string address(until_any(after(line, "address=\""), "\"/"));
    if (address.starts_with("fe80:") || address.starts_with("lid-")) {
      problem = "it has only InfiniBand addresses; give its IPoIB names to `cmwatch ping`";
    } else if (const auto parsed = Network::parse(address)) {
      targets.push_back({host, address, source_for(*parsed, device, own), device});
    }
  }
  return targets.empty() ? problem : "";
}

PingPlan plan_from_agents(const PingArguments& arguments) {
  const FleetAccess access(arguments);
  // The run of this moment, even if an earlier one failed.
  const auto agents = arguments.job.empty() ? agents_in(arguments.agents, access.defaults)
                                            : find_slurm_job(arguments.job, access.defaults, {.latest = true}).agents;
  std::vector<HttpCall> calls(agents.size());
  std::ranges::transform(agents, calls.begin(), [&](const AgentTarget& agent) {
    return HttpCall{agent.url + "/metrics", access.credentials, arguments.ca};
  });
  const std::vector<OwnAddress> own = own_addresses();
  std::vector<std::vector<PingTarget>> of_host(agents.size());
  PingPlan plan{.is_from_agents = true};
  call_all(calls, [&](std::size_t index, HttpAnswer answer) {
    const std::string host =
        agents[index].name.empty() ? std::string(after(agents[index].url, "://")) : agents[index].name;
    if (answer.problem.empty()) answer.problem = add_addresses(of_host[index], host, answer.body, own);
    if (!answer.problem.empty()) plan.untested.emplace_back(host, answer.problem);
  });
  std::ranges::sort(plan.untested);
  for (auto& targets : of_host) std::ranges::move(targets, std::back_inserter(plan.targets));
  if (plan.targets.empty())
    throw std::runtime_error("there is no address to test; " + plan.untested.front().first + ": " +
                             plan.untested.front().second);
  return plan;
}

}  // namespace

PingPlan plan_ping(const PingArguments& arguments) {
  if (!arguments.job.empty() || !arguments.agents.empty()) return plan_from_agents(arguments);
  PingPlan plan;
  for (const std::string& list : arguments.hosts) {
    for (const std::string& host : expand_host_list(list)) plan.targets.push_back({host, host});
  }
  if (plan.targets.empty()) throw UsageError("say what to test: hosts, --job or --agents");
  return plan;
}

}  // namespace cmwatch
