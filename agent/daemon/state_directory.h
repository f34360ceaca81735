// The agent's directory, locked so that only one agent uses it.
#pragma once

#include <optional>
#include <string>

#include "agent/daemon/config.h"
#include "probes/common/handle.h"

namespace cmwatch {

// Each has a socket of its own, so that the agent reads nothing from its users.
#define CMWATCH_AGENT_PAGES(X) X(status) X(connections) X(facts) X(evidence)
CMWATCH_NAMED_ENUM(AgentPage, CMWATCH_AGENT_PAGES);

// Root and the agent's group have sockets that no other user can fill. Anyone may ask for their `own` part.
inline std::string socket_path(const std::string& state_directory, AgentPage page, bool own = false) {
  return state_directory + (own ? "/run/own-" : "/run/") + std::string(name(page)) + ".sock";
}

class StateDirectory {
 public:
  // Makes what is missing. Root passes the account that it is about to become. Throws, saying what to do.
  StateDirectory(const std::string& path, const std::optional<Account>& owner);

  // As the user knows it.
  const std::string& name() const { return name_; }
  // As the agent reaches it: where `owner` may not enter a directory above it, root mounts it under /run.
  const std::string& path() const { return path_; }
  bool mounted() const { return path_ != name_; }
  std::string traces() const { return path_ + "/traces"; }
  std::string incidents() const { return path_ + "/incidents"; }
  std::string run() const { return path_ + "/run"; }
  void require_writable() const;

 private:
  void mount_within_reach(const Account& owner);

  std::string name_;
  std::string path_;
  UniqueFd lock_;
};

void unmount_state_directory(const std::string& mount_point);

}  // namespace cmwatch
