// Holds libmlx5's dumps of failed CQEs. Most programs go on to tell of the same failure, and know more about it.
#pragma once

#include <deque>
#include <map>
#include <string>

#include "probes/dialects/log_entry.h"
#include "probes/dialects/statement.h"

namespace cmwatch::dialect {

class CqeDumps {
 public:
  struct Dump {
    std::string header{};
    std::string host{};
    std::string sender{};  // the host in the line's prefix
    std::string workload{};
    LogEntry entry{};             // without its text
    std::optional<int> status{};  // from its last row
  };

  void add(const Statement& statement, const LogEntry& entry);
  // A program has told of a completion with this status.
  void told(int status, Nanos now);
  // The oldest that no program has told of, if it is too old at `now` for one to do so. Without `now`, any is.
  std::optional<Dump> take_untold(std::optional<Nanos> now);

 private:
  std::deque<Dump> dumps_;
  std::map<int, Nanos> told_;
};

}  // namespace cmwatch::dialect
