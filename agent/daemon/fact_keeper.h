// Keeps the agent's facts in the state directory, so that what it knew outlives it and the boot, and serves them.
#pragma once

#include <thread>

#include "agent/daemon/monitor.h"

namespace cmwatch {

inline std::string facts_path(const std::string& state_directory) { return state_directory + "/run/facts.jsonl"; }

// `facts` are on the agent's own clock.
std::string facts_page(std::vector<Fact> facts, Nanos since = 0, Nanos until = kLatestTime);
HttpReply facts_are_closed();

class FactKeeper {
 public:
  // Gives the monitor what an earlier run stored.
  FactKeeper(const std::string& state_directory, Monitor& monitor, LogWriter& log);

  void save();
  std::string page(Nanos since = 0, Nanos until = kLatestTime, std::optional<std::uint32_t> seen_by = {}) const;
  HttpRoute route(bool is_open) const;

 private:
  void load();
  void run(const std::stop_token& stop);

  const std::string path_;
  Monitor& monitor_;
  LogWriter& log_;
  std::mutex saving_;
  bool is_failing_ = false;
  std::jthread thread_;
};

}  // namespace cmwatch
