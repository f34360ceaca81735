// Runs the operator's hook: no shell, JSON on standard input, a time limit and a cool-down.
#pragma once

#include <atomic>
#include <optional>
#include <thread>

#include "agent/daemon/monitor.h"

namespace cmwatch {

class IncidentHook {
 public:
  IncidentHook(const Config& config, Monitor& monitor, LogWriter& log);

  // Returns at once, unless it has to stop the hook of a lesser incident first.
  void start(Gravity gravity, std::string input);
  // It may undo what the hook did at the fault's start, so it waits its turn and is never skipped.
  void start_at_end(std::string input);

 private:
  void launch(std::string input);
  std::pair<const char*, std::string> run(const std::string& input, const std::stop_token& stop) const;

  const Config& config_;
  Monitor& monitor_;
  LogWriter& log_;
  std::map<Gravity, Nanos> last_start_;
  Gravity running_for_ = Gravity::of_a_program;
  std::atomic<bool> running_{false};
  std::jthread thread_;
};

}  // namespace cmwatch
