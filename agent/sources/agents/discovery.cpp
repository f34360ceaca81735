#include "agent/sources/agents/discovery.h"

#include <fmt/core.h>

#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "agent/sources/agents/http_client.h"
#include "probes/common/result.h"
#include "probes/events/text.h"

namespace cmwatch {
namespace {

constexpr std::size_t kMaxAgents = 65'536;

[[noreturn]] void refuse(std::string_view item, std::string_view problem) {
  throw UsageError(fmt::format("the host list has \"{}\": {}", printable(item, 80), problem));
}

void expand(std::string_view item, const std::string& head, std::string_view rest, std::vector<std::string>& hosts) {
  const auto open = rest.find('[');
  const auto close = rest.find(']');
  if (hosts.size() >= kMaxAgents) refuse(item, fmt::format("the list has over {} hosts", kMaxAgents));
  if (open == std::string_view::npos && close == open) return hosts.push_back(head + std::string(rest));
  if (close == std::string_view::npos || close <= open + 1 || open == std::string_view::npos)
    refuse(item, "expected ranges such as gpu[001-016,020]");
  std::string_view ranges = rest.substr(open + 1, close - open - 1);
  if (contains(ranges, ":"))
    return expand(item, head + std::string(rest.substr(0, close + 1)), rest.substr(close + 1), hosts);  // IPv6
  while (!ranges.empty()) {
    const auto range = trim(take_until(ranges, ','));
    const auto first = until_any(range, "-");
    const auto last = contains(range, "-") ? after(range, "-") : first;
    const auto from = leading_number(first);
    const auto to = leading_number(last);
    if (!is_digits(first) || !is_digits(last) || !from || !to || *to < *from)
      refuse(item, "expected ranges such as gpu[001-016,020]");
    for (std::int64_t number = *from; number <= *to; ++number)
      expand(item, fmt::format("{}{}{:0{}}", head, rest.substr(0, open), number, first.size()), rest.substr(close + 1),
             hosts);
  }
}

// Two agents of one name, on different ports, go by their own names.
void drop_shared_names(std::vector<AgentTarget>& agents) {
  std::map<std::string, int> uses;
  for (const AgentTarget& agent : agents) ++uses[agent.name];
  for (AgentTarget& agent : agents) agent.name = uses[agent.name] > 1 ? "" : agent.name;
}

nlohmann::json ask_prometheus(const std::string& url, const std::string& ca_file) {
  const HttpAnswer answer =
      call({.url = url, .ca_file = ca_file, .patience = 30 * kSecond, .server = Server::prometheus});
  if (!answer.problem.empty()) throw UsageError("cannot ask Prometheus: " + answer.problem);
  return nlohmann::json::parse(answer.body).at("data");
}

}  // namespace

std::vector<std::string> expand_host_list(std::string_view list) {
  std::vector<std::string> hosts;
  while (!list.empty()) {
    std::size_t end = 0;
    for (bool in_range = false; end < list.size() && (in_range || !contains(", \t\r\n", list.substr(end, 1))); ++end)
      in_range = list[end] == '[' || (in_range && list[end] != ']');
    if (end > 512) refuse(list, "a name is too long");
    if (end > 0) expand(list.substr(0, end), "", list.substr(0, end), hosts);
    list.remove_prefix(std::min(end + 1, list.size()));
  }
  std::set<std::string> seen;
  std::erase_if(hosts, [&](const std::string& host) { return !seen.insert(host).second; });
  return hosts;
}

AgentTarget agent_at(std::string_view host, const AgentDefaults& defaults) {
  const std::string_view whole = host;
  const bool uses_tls = host.starts_with("https://") || (defaults.uses_tls && !host.starts_with("http://"));
  if (host.starts_with("https://") || host.starts_with("http://")) host = until_any(after(host, "://"), "/");
  const bool is_bare_ipv6 = !host.starts_with('[') && std::ranges::count(host, ':') > 1;
  const auto colon = is_bare_ipv6 || host.ends_with(']') ? std::string_view::npos : host.rfind(':');
  const std::string name = is_bare_ipv6 ? fmt::format("[{}]", host) : std::string(host.substr(0, colon));
  const std::string port =
      colon != std::string_view::npos ? std::string(host.substr(colon + 1)) : std::to_string(defaults.port);
  const bool is_plain = std::ranges::all_of(name, [](unsigned char c) {
    return std::isalnum(c) != 0 || contains("-._:[]", std::string(1, static_cast<char>(c)));
  });
  if (name.empty() || !is_plain || !is_digits(port) || !leading_number<std::uint16_t>(port))
    refuse(whole, "expected a name or an address, and perhaps a port");
  const bool is_address =
      name.starts_with('[') || name.find_first_not_of("0123456789.") == std::string::npos || name == "localhost";
  return {is_address ? "" : name, fmt::format("{}://{}:{}", uses_tls ? "https" : "http", name, port)};
}

std::vector<AgentTarget> agents_in(std::string_view list, const AgentDefaults& defaults) {
  std::vector<AgentTarget> agents;
  for (const std::string& host : expand_host_list(list)) agents.push_back(agent_at(host, defaults));
  if (agents.empty()) refuse(list, "it names no host");
  drop_shared_names(agents);
  return agents;
}

std::vector<AgentTarget> agents_of_prometheus(std::string url, const std::string& ca_file,
                                              const AgentDefaults& defaults) try {
  while (url.ends_with('/')) url.pop_back();
  const auto series_of = [&](const char* metric) {
    return ask_prometheus(fmt::format("{}/api/v1/query?query=last_over_time({}%5B1d%5D)", url, metric), ca_file)
        .at("result");
  };
  const auto key_of = [](const nlohmann::json& labels) {
    return std::pair(labels.value("job", ""), labels.value("instance", ""));
  };
  std::map<std::pair<std::string, std::string>, AgentTarget> found;
  for (const auto& series : series_of("cmwatch_coverage%7Bsignal=%22qps%22%7D")) found[key_of(series.at("metric"))];
  for (const auto& series : series_of("rdma_cm_address_info")) {
    const auto& labels = series.at("metric");
    found[key_of(labels)].addresses.emplace_back(labels.value("device", ""), labels.value("address", ""));
  }
  // An instance may have been renamed to its node. A remote store lists no targets.
  const auto listed = nlohmann::json::parse(
      call({.url = url + "/api/v1/targets?state=active", .ca_file = ca_file, .server = Server::prometheus}).body,
      nullptr, false);
  for (const auto& target : listed.is_object()
                                ? listed.value("/data/activeTargets"_json_pointer, nlohmann::json::array())
                                : nlohmann::json::array()) {
    if (const auto agent = found.find(key_of(target.at("labels"))); agent != found.end())
      agent->second.url = agent_at(target.at("scrapeUrl").get<std::string>(), defaults).url;
  }
  std::vector<AgentTarget> agents;
  for (auto& [key, agent] : found) {
    const AgentTarget by_instance = agent_at(key.second, defaults);
    agents.push_back({by_instance.name, agent.url.empty() ? by_instance.url : agent.url, std::move(agent.addresses)});
  }
  if (agents.empty()) throw UsageError("that Prometheus has had no metrics of a cmwatch agent for a day");
  drop_shared_names(agents);
  return agents;
} catch (const nlohmann::json::exception&) {
  throw UsageError("--prometheus: the answer is not that of Prometheus's API; give the URL without /api/v1");
}

}  // namespace cmwatch
