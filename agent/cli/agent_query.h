// Asks other hosts' agents for their facts, and hands those to an analysis.
#pragma once

#include <set>

#include "agent/cli/offline_analysis.h"
#include "agent/sources/agents/discovery.h"
#include "agent/sources/agents/http_client.h"

namespace cmwatch {

class AgentQuery {
 public:
  AgentQuery(OfflineAnalysis& analysis, const AnalysisOptions& options, std::string credentials, std::string ca_file);

  // Any user can make a connection fail towards an address of their choice. So a peer that nobody named gets the
  // password only with a certificate of `ca_file`, and its silence means little, since it may have no agent.
  void ask(const std::vector<AgentTarget>& agents, bool were_named);
  // Comes before ask(), which adds the samples to each host's facts. False if an agent gave none.
  bool ask_for_progress(const std::vector<AgentTarget>& agents, const JobNames& job);

 private:
  std::string url_of(const AgentTarget& agent) const;
  bool has_other_clock(const AgentTarget& agent, std::string_view page);
  std::string take(const AgentTarget& agent, std::string_view page, bool was_named);
  void note_absence(const AgentTarget& agent, const HttpAnswer& answer);

  OfflineAnalysis& analysis_;
  const std::string credentials_;
  const std::string ca_;
  const std::pair<Nanos, Nanos> period_;
  std::map<std::string, Nanos> clocks_;               // how far each is ahead, by its URL
  std::map<std::string, std::vector<Fact>> samples_;  // by URL
  Nanos asked_at_ = 0;
  std::set<std::string> names_;
  bool lacks_a_host_ = false;
};

}  // namespace cmwatch
