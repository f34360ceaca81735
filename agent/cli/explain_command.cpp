#include <algorithm>

#include "agent/cli/agent_query.h"
#include "agent/cli/report_options.h"
#include "agent/daemon/config.h"
#include "agent/sources/agents/discovery.h"
#include "probes/common/clock.h"
#include "probes/common/files.h"
#include "probes/events/address.h"
#include "probes/events/text.h"

namespace cmwatch {
namespace {

constexpr std::size_t kMaxPeersAsked = 64;
// A job's last QP can fail after the scheduler has noted its end, and its first move come before its start.
constexpr Nanos kAroundJob = 5 * kSecond;

// Other hosts' agents are taken to listen as this host's does.
AgentDefaults defaults_for(const ExplainArguments& arguments) {
  AgentDefaults defaults{.uses_tls = !arguments.ca.empty()};
  try {
    const Config config = load_config(std::nullopt);
    if (config.listen != "none" && config.http.port != 0) defaults.port = config.http.port;
    defaults.uses_tls = defaults.uses_tls || !config.http.tls_certificate.empty();
  } catch (const UsageError&) {  // an ordinary user may not be allowed to read it
  }
  return defaults;
}

std::string read_credentials(const std::string& path) {
  if (path.empty()) return {};
  const auto text = read_file(path, 4096);
  if (!text) throw UsageError("--credentials: " + text.error().message);
  const auto line =
      until_any(trim(text->starts_with("\xef\xbb\xbf") ? std::string_view(*text).substr(3) : *text), "\r\n");
  if (!contains(line, ":") || line.find('\0') != std::string_view::npos)
    throw UsageError("--credentials: " + path + " must hold NAME:PASSWORD, as UTF-8");
  return std::string(line);
}

}  // namespace

int run_explain(const ExplainArguments& given) {
  ExplainArguments arguments = given;
  const AgentDefaults defaults = defaults_for(arguments);
  std::vector<AgentTarget> agents;
  Inquiry inquiry;
  if (!arguments.agents.empty()) {
    agents = agents_in(arguments.agents, defaults);
  } else if (!arguments.prometheus.empty()) {
    agents = agents_of_prometheus(arguments.prometheus, arguments.ca, defaults);
  } else if (!arguments.job.empty()) {
    SlurmJob job = find_slurm_job(arguments.job, defaults);
    agents = std::move(job.agents);
    inquiry.job_ran = {job.start, std::min(job.end.value_or(kLatestTime), wall_now())};
    if (arguments.since.empty()) arguments.since = std::to_string((job.start - kAroundJob) / kSecond);
  } else {
    throw UsageError("say which agents to ask: --job with a Slurm job's number, --agents or --prometheus");
  }
  if (arguments.since.empty()) arguments.since = "-1h";

  raise_descriptor_limit();
  const AnalysisOptions options = options_from(arguments);
  OfflineAnalysis analysis(options);
  if (!arguments.ca.empty() && !path_exists(arguments.ca)) throw UsageError("--ca: there is no file " + arguments.ca);
  AgentQuery query(analysis, options, read_credentials(arguments.credentials), arguments.ca);
  if (!arguments.paths.empty()) analysis.read(arguments.paths);
  query.ask(agents, true);
  std::vector<AgentTarget> peers;
  // Agents that were all named with one port share it with their peers.
  const AgentDefaults of_peers{leading_number(port_of(after(agents.front().url, "://"))).value_or(defaults.port),
                               agents.front().url.starts_with("https:")};
  for (const Address& peer : analysis.builder().unplaced_peers()) {
    if (peers.size() < kMaxPeersAsked) peers.push_back(agent_at(peer.text(), of_peers));
  }
  query.ask(peers, false);
  print_report(analysis.finish(inquiry), arguments);
  return kExitDone;
}

}  // namespace cmwatch
