// Pairs an attempt on one host with its other end on another, and compares the two clocks.
#pragma once

#include <map>
#include <string>
#include <tuple>
#include <unordered_map>

#include "agent/analysis/observer.h"
#include "exporters/report/report.h"

namespace cmwatch {

class ConnectionJoin {
 public:
  // `host` must outlive this object.
  void add(const std::string& host, const Attempt& attempt);
  // Those that failed come first.
  std::vector<JoinedConnections> joined() const;
  std::vector<ClockSkew> clock_skew() const;

 private:
  struct End {
    const std::string* host;
    std::string owner;
    Side side;
    Outcome outcome;
    Nanos request;
    Nanos end;
  };
  using Unpaired = std::unordered_map<std::string, End>;  // by the active side's "source destination"

  struct ClockEvidence {
    std::uint64_t connections = 0;
    std::uint64_t impossible = 0;
    Nanos smallest = kLatestTime;
  };

  void join(const End& active, const End& passive, std::string_view addresses);
  void compare_clocks(const End& active, const End& passive);

  // When `recent_` is full it replaces `older_`.
  Unpaired recent_;
  Unpaired older_;
  std::map<std::tuple<std::string_view, std::string_view, Outcome, Outcome>, JoinedConnections> joined_;
  std::map<std::pair<std::string_view, std::string_view>, ClockEvidence> clocks_;  // by (ahead, behind)
};

}  // namespace cmwatch
