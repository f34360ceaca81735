// How `explain` and `ping` reach other hosts' agents.
#pragma once

#include "agent/cli/commands.h"
#include "agent/sources/agents/discovery.h"

namespace cmwatch {

struct FleetAccess {
  // Throws UsageError.
  explicit FleetAccess(const FleetArguments& arguments);

  AgentDefaults defaults;
  std::string credentials;  // NAME:PASSWORD, or empty
};

}  // namespace cmwatch
