// Pairs an attempt on one host with its other end on another, and compares the two clocks.
#pragma once

#include <deque>
#include <map>
#include <string>
#include <tuple>

#include "agent/analysis/observer.h"
#include "agent/model/report.h"
#include "probes/events/recent_map.h"

namespace cmwatch {

class ConnectionJoin {
 public:
  // `host` must outlive this object.
  void add(const std::string& host, const Attempt& attempt);
  // Those that failed come first.
  std::vector<JoinedConnections> joined() const;
  std::vector<ClockSkew> clock_skew() const;

 private:
  static constexpr std::size_t kGeneration = 16'384;

  struct End {
    const std::string* host;
    std::string owner;
    Side side;
    Outcome outcome;
    Nanos request;
    Nanos end;
  };

  struct ClockEvidence {
    std::uint64_t connections = 0;
    std::uint64_t impossible = 0;
    Nanos smallest = kLatestTime;
  };

  void pair(const std::string& host, const Attempt& attempt);
  void join(const End& active, const End& passive, std::string_view addresses);
  void compare_clocks(const End& active, const End& passive);

  // One host has nothing to pair with, so its latest attempts only wait in a ring until a second shows.
  const std::string* only_host_ = nullptr;
  std::deque<Attempt> backlog_;
  std::size_t added_ = 0;
  RecentMap<std::string, End, kGeneration> unpaired_;  // by the active side's "source destination"
  std::map<std::tuple<std::string_view, std::string_view, Outcome, Outcome>, JoinedConnections> joined_;
  std::map<std::pair<std::string_view, std::string_view>, ClockEvidence> clocks_;  // by (ahead, behind)
};

}  // namespace cmwatch
