// Finds other hosts' agents: in a host list, or from Prometheus. Each function throws UsageError.
#pragma once

#include <string>
#include <vector>

#include "probes/events/event.h"

namespace cmwatch {

struct AgentDefaults {
  int port = 10987;
  bool uses_tls = false;
};

struct AgentTarget {
  std::string name;                                              // empty: the one that its agent gives
  std::string url;                                               // without a path
  std::vector<std::pair<std::string, std::string>> addresses{};  // of RDMA, with their devices
};

// "gpu[001-004,007],store1:9100"
std::vector<std::string> expand_host_list(std::string_view list);
AgentTarget agent_at(std::string_view host, const AgentDefaults& defaults);
std::vector<AgentTarget> agents_in(std::string_view list, const AgentDefaults& defaults);
std::vector<AgentTarget> agents_of_prometheus(std::string url, const std::string& ca_file,
                                              const AgentDefaults& defaults);

}  // namespace cmwatch
