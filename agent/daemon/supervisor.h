// What stays root when the agent is started by hand: a small process that keeps the kernel probe and the session
// daemon running. It takes one request from the agent, and ends when the agent does.
#pragma once

#include <optional>
#include <string>

#include "probes/common/handle.h"

namespace cmwatch {

struct SupervisorOptions {
  std::optional<std::string> config;
  std::string kernel_socket;  // empty: no probe
  std::string tracing_group;
  std::string mount_point;  // to undo at the end, if any
};

class Supervisor {
 public:
  // Forks, so call it before any thread starts. Returns once both have had their first try.
  explicit Supervisor(const SupervisorOptions& options);
  ~Supervisor() { stop(); }

  // Why the session daemon did not start, if it did not.
  const std::string& daemon_problem() const { return daemon_problem_; }
  // If so, the kernel's events end with the agent.
  bool started_probe() const { return started_probe_; }
  // Has effect only on a daemon that cmwatch started.
  void replace_daemon() const;
  // Waits until the probe has cleaned up.
  void stop();

 private:
  UniqueFd channel_;
  pid_t pid_ = -1;
  bool started_probe_ = false;
  std::string daemon_problem_;
};

}  // namespace cmwatch
