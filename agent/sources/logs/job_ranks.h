// What a job's log tells of its ranks: where each runs, and which of them wait in a collective that timed out.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>

#include "probes/dialects/statement.h"

namespace cmwatch {

class JobRanks {
 public:
  struct Hang {
    std::optional<int> late_rank{};
    bool none_was_late = false;
    std::string words{};  // why; may be empty
  };

  // `rank` is the one in the whole job, if the line or its prefix gives it.
  void notice(const dialect::Statement& statement, int rank);
  // Empty if the log does not tell.
  std::string host_of(int rank) const;
  bool has_several_hosts() const { return hosts_.size() > 1; }
  // Empty unless all the lines that name a host name this one.
  std::string only_host() const { return hosts_.size() == 1 ? *hosts_.begin() : ""; }
  Hang hang() const;

 private:
  struct Wait {
    std::uint64_t sequence = 0;
    std::string operation{};
  };

  std::map<int, std::string> places_;
  std::set<std::string> hosts_;
  std::map<int, Wait> waits_;
  std::map<int, std::uint64_t> enqueued_;  // the last collective of the default group
  std::int64_t size_ = 0;                  // of the largest communicator
  bool waits_in_subgroup_ = false;
};

}  // namespace cmwatch
