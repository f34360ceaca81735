// Finds the running agent, and reads a page from one of its sockets.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "agent/daemon/state_directory.h"
#include "probes/common/result.h"

namespace cmwatch {

// The one that was given, or those that an agent of this host or this user would choose.
std::vector<std::string> likely_state_dirs(const std::optional<std::string>& given);
// The first of those that holds `part`, such as "/run"; or else the first of all.
std::string state_dir_with(const std::optional<std::string>& given, const std::string& part);
// From the first of `state_dirs` that has an agent.
Result<std::string> ask_agent(const std::vector<std::string>& state_dirs, AgentPage page, Nanos patience = 0);

}  // namespace cmwatch
