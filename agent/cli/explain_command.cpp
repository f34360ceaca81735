#include <algorithm>

#include "agent/cli/agent_query.h"
#include "agent/cli/fleet_access.h"
#include "agent/cli/report_options.h"
#include "agent/sources/agents/slurm_job.h"
#include "probes/common/clock.h"
#include "probes/events/address.h"
#include "probes/events/text.h"

namespace cmwatch {
namespace {

constexpr std::size_t kMaxPeersAsked = 64;
// A job's last QP can fail after the scheduler has noted its end, and its first move come before its start.
constexpr Nanos kAroundJob = 5 * kSecond;
constexpr Nanos kUsualPeriod = 3600 * kSecond;

// A host knows 4711_3 and 4711+1 by other numbers.
bool needs_slurm(std::string_view job) {
  const auto whole = until_any(job, "_+");
  return whole != job && is_digits(whole) && is_digits(job.substr(whole.size() + 1));
}

// Narrows the arguments and the inquiry to the run that Slurm names.
SlurmJob ask_slurm(ExplainArguments& arguments, const AgentDefaults& defaults, Inquiry& inquiry) {
  const auto since = parse_limit("--since", arguments.since);
  const auto until = parse_limit("--until", arguments.until);
  SlurmJob job = find_slurm_job(arguments.job, defaults, {since.value_or(0), until.value_or(kLatestTime)});
  arguments.job_names = job.names;
  arguments.implied_since = job.start - kAroundJob;
  arguments.implied_until = job.next_start.value_or(kLatestTime);
  inquiry.job_ran = {job.start, job.end.value_or(wall_now())};
  inquiry.has_ended = job.end.has_value();
  inquiry.job = {job.id, job.state, job.lost_hosts};
  return job;
}

}  // namespace

int run_explain(const ExplainArguments& given) {
  ExplainArguments arguments = given;
  const FleetAccess access(arguments);
  const AgentDefaults& defaults = access.defaults;
  const bool names_agents = !arguments.agents.empty() || !arguments.prometheus.empty();
  if (!names_agents && arguments.job.empty())
    throw UsageError("say which agents to ask: --job with a Slurm job's number, --agents or --prometheus");
  arguments.implied_since =
      std::min(wall_now(), parse_limit("--until", arguments.until).value_or(kLatestTime)) - kUsualPeriod;
  Inquiry inquiry;
  const SlurmJob job =
      !names_agents || needs_slurm(arguments.job) ? ask_slurm(arguments, defaults, inquiry) : SlurmJob();
  std::vector<AgentTarget> agents = job.agents;
  if (!arguments.agents.empty()) agents = agents_in(arguments.agents, defaults);
  if (!arguments.prometheus.empty()) agents = agents_of_prometheus(arguments.prometheus, arguments.ca, defaults);

  const AnalysisOptions options = options_from(arguments);
  OfflineAnalysis analysis(options);
  if (!job.note.empty()) analysis.log().notes.add(job.note);
  if (!job.warning.empty()) analysis.log().warnings.add(job.warning);
  AgentQuery query(analysis, options, access.credentials, arguments.ca);
  if (!arguments.paths.empty()) analysis.read(arguments.paths);
  JobNames names(job.names.begin(), job.names.end());
  names.insert(arguments.job);
  if (!arguments.job.empty() && !inquiry.has_ended && options.until == kLatestTime)
    inquiry.lacks_samples = !query.ask_for_progress(agents, names);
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
