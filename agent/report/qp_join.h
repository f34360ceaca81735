// Finds the other end of each QP that failed, on another host.
#pragma once

#include "agent/analysis/observer.h"
#include "agent/model/report.h"
#include "probes/events/recent_map.h"

namespace cmwatch {

class QpJoin {
 public:
  // `host` must outlive this object.
  void add(const std::string& host, const QpEnd& end);
  // Those with the most failures first.
  std::vector<JoinedQps> joined() const;
  // Failures that were left out, because there were too many.
  std::uint64_t dropped() const { return dropped_; }

 private:
  struct Known {
    const std::string* host = nullptr;
    std::string device{};
    std::string owner{};
    std::string source{};
    std::string destination{};
  };
  // Hosts that run one job give out the same numbers, so several ends can fit.
  struct Namesakes {
    std::vector<Known> ends{};
    bool overflowed = false;
  };
  struct Failure {
    const std::string* host;
    QpEnd end;
    std::optional<Known> other;
  };

  std::optional<Known> other_end(const std::string& host, const QpEnd& end) const;

  RecentMap<std::string, Namesakes, 131'072> ends_;
  std::vector<Failure> failures_;
  std::uint64_t dropped_ = 0;
};

}  // namespace cmwatch
