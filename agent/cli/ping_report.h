// What `cmwatch ping` prints: a line for each connection of a small run, progress for a large one, and a summary.
#pragma once

#include <cmwatch/engine.h>

#include <array>
#include <map>

#include "probes/events/event.h"

namespace cmwatch {

struct PingResult {
  engine::ConnectionInfo info{};
  bool established = false;
  std::optional<Nanos> reply_time{};
  std::string failure{};  // empty for a success
  std::string next_check{};
};

class PingReport {
 public:
  explicit PingReport(int planned);

  void add(const PingResult& result);
  void print_summary();
  bool all_succeeded() const { return finished_ == planned_ && failed_ == 0; }

 private:
  struct FailureKind {
    int count = 0;
    std::string next_check;
  };

  void show_progress();
  void clear_progress();

  int planned_;
  int finished_ = 0;
  int established_ = 0;
  int failed_ = 0;
  Nanos started_;
  Nanos progress_shown_ = 0;
  std::array<std::vector<Nanos>, 4> times_;  // the three phases, then the reply
  std::map<std::string, FailureKind> failures_;
};

}  // namespace cmwatch
