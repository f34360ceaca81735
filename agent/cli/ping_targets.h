// What `cmwatch ping` tests: the hosts that were named, or each RDMA address that their agents state.
#pragma once

#include "agent/cli/commands.h"

namespace cmwatch {

struct PingTarget {
  std::string host{};
  std::string address{};  // or a name
  std::string source{};   // empty: the routing table chooses
  std::string device{};   // of that host, where its agent said so
};

struct PingPlan {
  std::vector<PingTarget> targets{};
  std::vector<std::pair<std::string, std::string>> untested{};  // hosts, and why
  bool is_from_agents = false;
};

// Throws UsageError.
PingPlan plan_ping(const PingArguments& arguments);

}  // namespace cmwatch
