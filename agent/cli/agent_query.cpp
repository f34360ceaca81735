#include "agent/cli/agent_query.h"

#include <fmt/core.h>

#include <algorithm>

#include "agent/cli/progress_line.h"
#include "agent/facts/stored_facts.h"
#include "probes/common/clock.h"
#include "probes/events/address.h"
#include "probes/events/text.h"

namespace cmwatch {
namespace {

std::string label_of(const AgentTarget& agent) {
  return agent.name.empty() ? std::string(after(agent.url, "://")) : agent.name;
}

// A name may have a domain after it, or a network's, as in gpu2-ib. An address says nothing of the name.
bool may_be_called(const AgentTarget& agent, std::string_view own) {
  const auto fits = [&](std::string_view asked) {
    std::string a = upper_case(until_any(asked, ".:"));
    std::string b = upper_case(until_any(own, "."));
    if (a.size() < b.size()) std::swap(a, b);
    return a == b || (a.starts_with(b + "-") && !leading_number(a.substr(b.size() + 1)));
  };
  return own.empty() || Address::of(agent.name).is_ip() || host_of(agent.name) == "localhost" || fits(agent.name) ||
         fits(after(agent.url, "://"));
}

}  // namespace

AgentQuery::AgentQuery(OfflineAnalysis& analysis, const AnalysisOptions& options, std::string credentials,
                       std::string ca_file)
    : analysis_(analysis),
      credentials_(std::move(credentials)),
      ca_(std::move(ca_file)),
      period_(options.since, options.until) {}

std::string AgentQuery::url_of(const AgentTarget& agent) const {
  const auto known = clocks_.find(agent.url);
  const Nanos ahead = known != clocks_.end() ? known->second : 0;
  const auto [since, until] = period_;
  return fmt::format("{}/facts?since={}{}", agent.url, std::max<Nanos>(since + ahead, 0) / kSecond,
                     until == kLatestTime ? "" : fmt::format("&until={}", (until + ahead) / kSecond + 1));
}

void AgentQuery::ask(const std::vector<AgentTarget>& agents, bool were_named) {
  std::vector<HttpCall> calls;
  for (const AgentTarget& agent : agents) {
    calls.push_back(
        {url_of(agent), were_named || (agent.url.starts_with("https:") && !ca_.empty()) ? credentials_ : "", ca_});
    if (!agent.name.empty()) names_.insert(agent.name);
  }
  ProgressLine progress;
  std::size_t done = 0;
  std::map<std::string, std::vector<std::string>> problems;
  std::vector<AgentTarget> again;
  asked_at_ = wall_now();
  call_all(calls, [&](std::size_t index, HttpAnswer answer) {
    const AgentTarget& agent = agents[index];
    if (answer.problem.empty() && has_other_clock(agent, answer.body)) return again.push_back(agent);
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
  if (!again.empty()) ask(again, were_named);
}

bool AgentQuery::ask_for_progress(const std::vector<AgentTarget>& agents, const JobNames& job) {
  std::string query;
  for (const std::string& name : job) {
    query += query.empty() ? "/progress?job=" : "&job=";
    for (const unsigned char byte : name)
      query += std::isalnum(byte) != 0 ? std::string(1, static_cast<char>(byte)) : fmt::format("%{:02X}", byte);
  }
  std::vector<HttpCall> calls;
  calls.reserve(agents.size());
  for (const AgentTarget& agent : agents) calls.push_back({agent.url + query, credentials_, ca_});
  bool is_whole = true;
  call_all(calls, [&](std::size_t index, const HttpAnswer& answer) {
    is_whole = is_whole && answer.problem.empty();
    try {
      for (std::string_view page = answer.body; answer.problem.empty() && !page.empty();) {
        auto fact = decode_fact(take_until(page, '\n')).fact;
        if (fact && fact->kind == FactKind::progress_sampled) samples_[agents[index].url].push_back(std::move(*fact));
      }
    } catch (const std::invalid_argument&) {
      is_whole = false;
    }
  });
  return is_whole;
}

// Then it has answered for the wrong period. Lesser differences are left to the connections, which show them better.
bool AgentQuery::has_other_clock(const AgentTarget& agent, std::string_view page) try {
  constexpr Nanos kTolerated = 30 * kSecond;
  const auto header = clocks_.contains(agent.url) ? std::nullopt : decode_fact(until_any(page, "\n")).header;
  const Nanos ahead = header ? header->time - std::clamp(header->time, asked_at_, std::max(asked_at_, wall_now())) : 0;
  if (std::abs(ahead) > kTolerated) clocks_[agent.url] = ahead;
  return std::abs(ahead) > kTolerated;
} catch (const std::invalid_argument&) {
  return false;
}

// All of an answer or none, and only about the host that gave it. Returns what is wrong with it.
std::string AgentQuery::take(const AgentTarget& agent, std::string_view page, bool was_named) try {
  const auto header = decode_fact(take_until(page, '\n')).header;
  if (!header) return "its answer is no page of facts";
  std::vector<Fact> facts = facts_of(*header);
  while (!page.empty()) {
    if (auto fact = decode_fact(take_until(page, '\n')).fact) facts.push_back(std::move(*fact));
  }
  std::ranges::move(std::exchange(samples_[agent.url], {}), std::back_inserter(facts));
  const bool is_own_name_free =
      agent.name.empty() && !header->host.empty() && names_.insert(header->host.text()).second;
  if (!was_named && !is_own_name_free) return {};  // it has answered under another address
  const Name host = is_own_name_free ? header->host : Name(label_of(agent));
  const Nanos ahead = clocks_.contains(agent.url) ? clocks_.at(agent.url) : 0;
  for (Fact& fact : facts) shift(fact, -ahead);
  if (ahead != 0)
    analysis_.log().warnings.add(fmt::format("The clock of {} is {} {} this host's. Its times are corrected for that.",
                                             host.text(), format_duration(std::abs(ahead)),
                                             ahead > 0 ? "ahead of" : "behind"));
  if (!was_named) facts.push_back({.kind = FactKind::unverified, .status = kNotAskedFor});
  if (!agent.name.empty() && !may_be_called(agent, header->host.text())) {
    facts.push_back({.kind = FactKind::unverified});
    analysis_.log().warnings.add(
        fmt::format("{} answered as {}, so it is neither cleared nor named for draining. Check where that name leads.",
                    agent.name, header->host.text()));
  }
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
  builder.add({.kind = FactKind::agent_absent, .host = host, .status = answer.host_is_silent ? kHostIsSilent : 0});
  builder.add({.kind = FactKind::has_address, .host = host, .source = Address::of(after(agent.url, "://"))});
  for (const auto& [device, address] : agent.addresses)
    builder.add({.kind = FactKind::has_address,
                 .host = host,
                 .device = printable(device),
                 .source = Address::of(printable(address))});
}

}  // namespace cmwatch
