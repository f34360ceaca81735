#include "agent/cli/agent_query.h"

#include <fmt/core.h>

#include <algorithm>

#include "agent/analysis/facts/stored_facts.h"
#include "agent/cli/progress_line.h"
#include "probes/events/text.h"

namespace cmwatch {
namespace {

std::string label_of(const AgentTarget& agent) {
  return agent.name.empty() ? std::string(after(agent.url, "://")) : agent.name;
}

}  // namespace

AgentQuery::AgentQuery(OfflineAnalysis& analysis, const AnalysisOptions& options, std::string credentials,
                       std::string ca_file)
    : analysis_(analysis),
      credentials_(std::move(credentials)),
      ca_(std::move(ca_file)),
      query_(fmt::format("/facts?since={}{}", options.since / kSecond,
                         options.until == kLatestTime ? "" : fmt::format("&until={}", options.until / kSecond + 1))) {}

void AgentQuery::ask(const std::vector<AgentTarget>& agents, bool were_named) {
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

// All of an answer or none, and only about the host that gave it. Returns what is wrong with it.
std::string AgentQuery::take(const AgentTarget& agent, std::string_view page, bool was_named) try {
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

void AgentQuery::note_absence(const AgentTarget& agent, const HttpAnswer& answer) {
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

}  // namespace cmwatch
