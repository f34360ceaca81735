// The CM's attempts whose other end was seen on another host, summed up, and what they show of the two clocks.
#pragma once

#include <map>
#include <string>
#include <tuple>

#include "agent/analysis/observer.h"
#include "agent/model/report.h"

namespace cmwatch {

class AttemptPairs {
 public:
  // `host` must outlive this object.
  void add(const std::string& host, const Attempt& attempt);
  // Pairs those that have been added. Call it before the next two.
  void pair();
  // Those that failed come first.
  std::vector<JoinedConnections> joined() const;
  std::vector<ClockSkew> clock_skew() const;

 private:
  static constexpr std::size_t kGeneration = 16'384;

  struct End {
    const std::string* host;
    Attempt attempt;
    Nanos request() const { return attempt.request != 0 ? attempt.request : attempt.begin; }
  };
  struct ClockEvidence {
    std::uint64_t connections = 0;
    std::uint64_t impossible = 0;
    Nanos smallest = kLatestTime;
  };

  void join(const End& active, const End& passive);
  void compare_clocks(const End& active, const End& passive);

  std::vector<End> unpaired_;  // the latest
  std::map<std::tuple<std::string_view, std::string_view, Outcome, Outcome>, JoinedConnections> joined_;
  std::map<std::pair<std::string_view, std::string_view>, ClockEvidence> clocks_;  // by (ahead, behind)
};

}  // namespace cmwatch
