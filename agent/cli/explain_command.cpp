#include <fmt/core.h>

#include <algorithm>

#include "agent/analysis/facts/stored_facts.h"
#include "agent/cli/offline_analysis.h"
#include "agent/cli/progress_line.h"
#include "agent/cli/report_options.h"
#include "agent/daemon/config.h"
#include "agent/sources/agents/discovery.h"
#include "agent/sources/agents/http_client.h"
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

class Inquest {
 public:
  Inquest(OfflineAnalysis& analysis, const AnalysisOptions& options, const ExplainArguments& arguments)
      : analysis_(analysis),
        credentials_(read_credentials(arguments.credentials)),
        ca_(arguments.ca),
        query_(fmt::format("/facts?since={}{}", options.since / kSecond,
                           options.until == kLatestTime ? "" : fmt::format("&until={}", options.until / kSecond + 1))) {
    if (!ca_.empty() && !path_exists(ca_)) throw UsageError("--ca: there is no file " + ca_);
  }

  // Any user can make a connection fail towards an address of their choice. So a peer that nobody named gets the
  // password only over TLS, and its silence means little, since it may have no agent.
  void ask(const std::vector<AgentTarget>& agents, bool were_named) {
    std::vector<HttpCall> calls;
    for (const AgentTarget& agent : agents) {
      calls.push_back({agent.url + query_, were_named || agent.url.starts_with("https:") ? credentials_ : "", ca_});
      if (!agent.name.empty()) names_.insert(agent.name);
    }
    ProgressLine progress;
    std::size_t done = 0;
    std::map<std::string, std::vector<std::string>> problems;
    call_all(calls, [&](std::size_t index, HttpAnswer answer) {
      const AgentTarget& agent = agents[index];
      if (answer.problem.empty()) answer.problem = take(agent, answer.body, were_named);
      if (!answer.problem.empty()) problems[answer.problem].push_back(label_of(agent));
      if (!answer.problem.empty() && were_named) note_absence(agent, answer);
      ++done;
      if (progress.is_due()) progress.show(fmt::format("asked {} of {}", done, counted(agents.size(), "agent")));
    });
    for (auto& [problem, hosts] : problems) {
      std::ranges::sort(hosts);
      const std::string who = hosts.front() + (hosts.size() > 1 ? fmt::format(" and {} more", hosts.size() - 1) : "");
      if (were_named) analysis_.log().warnings.add(fmt::format("no facts from {}: {}", who, problem));
      // The address may be that of a host which was named, and did not answer.
      if (!were_named && !lacks_a_host_)
        analysis_.log().notes.add(fmt::format(
            "Failures point at {}, which gave no facts ({}). If it has an agent, add it to --agents.", who, problem));
    }
  }

 private:
  static std::string label_of(const AgentTarget& agent) {
    return agent.name.empty() ? std::string(after(agent.url, "://")) : agent.name;
  }

  // All of an answer or none, and only about the host that gave it. Returns what is wrong with it.
  std::string take(const AgentTarget& agent, std::string_view page, bool was_named) try {
    const auto header = decode_fact(take_until(page, '\n')).header;
    if (!header) return "its answer is no page of facts";
    std::vector<Fact> facts{presence_of(*header)};
    while (!page.empty()) {
      if (auto fact = decode_fact(take_until(page, '\n')).fact) facts.push_back(std::move(*fact));
    }
    const bool is_own_name_free =
        agent.name.empty() && !header->host.empty() && names_.insert(header->host.text()).second;
    if (!was_named && !is_own_name_free) return {};  // it has answered under another address
    const Name host = is_own_name_free ? header->host : Name(label_of(agent));
    for (Fact& fact : facts) {
      fact.host = host;
      analysis_.builder().add(std::move(fact));
    }
    analysis_.log().inputs.push_back({agent.url, "facts"});
    return {};
  } catch (const std::invalid_argument& error) {
    return error.what();
  }

  void note_absence(const AgentTarget& agent, const HttpAnswer& answer) {
    lacks_a_host_ = true;
    const Name host = label_of(agent);
    ReportBuilder& builder = analysis_.builder();
    builder.add({.kind = FactKind::agent_absent, .host = host, .status = answer.host_is_silent ? 1 : 0});
    builder.add({.kind = FactKind::has_address, .host = host, .source = Address::of(after(agent.url, "://"))});
    for (const auto& [device, address] : agent.addresses)
      builder.add({.kind = FactKind::has_address,
                   .host = host,
                   .device = printable(device),
                   .source = Address::of(printable(address))});
  }

  OfflineAnalysis& analysis_;
  const std::string credentials_;
  const std::string ca_;
  const std::string query_;
  std::set<std::string> names_;
  bool lacks_a_host_ = false;
};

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
  Inquest inquest(analysis, options, arguments);
  if (!arguments.paths.empty()) analysis.read(arguments.paths);
  inquest.ask(agents, true);
  std::vector<AgentTarget> peers;
  // Agents that were all named with one port share it with their peers.
  const AgentDefaults of_peers{leading_number(port_of(after(agents.front().url, "://"))).value_or(defaults.port),
                               agents.front().url.starts_with("https:")};
  for (const Address& peer : analysis.builder().unplaced_peers()) {
    if (peers.size() < kMaxPeersAsked) peers.push_back(agent_at(peer.text(), of_peers));
  }
  inquest.ask(peers, false);
  print_report(analysis.finish(inquiry), arguments);
  return kExitDone;
}

}  // namespace cmwatch
