// What the analysis tells its caller as it goes, and what it may be asked to leave out.
#pragma once

#include <functional>

#include "agent/model/fact.h"
#include "agent/model/snapshot.h"

namespace cmwatch {

struct Attempt {
  Subject subject{};
  Side side = Side::active;
  Outcome outcome = Outcome::established;
  int status = 0;
  Nanos begin = 0;
  Nanos request = 0;  // when the REQ left or arrived; 0 if it never did, or was not seen
  Nanos end = 0;
};

// Only what was counted is reported, so each fact comes once.
class Observer {
 public:
  virtual ~Observer() = default;
  virtual void on_finding(const Finding& finding) = 0;
  // Once when it opens, before its first effect, and once when it has an end.
  virtual void on_fault(const Fault& /*fault*/) {}
  // After the first timeout of a storm.
  virtual void on_incident(const Finding& /*first*/) {}
  virtual void on_attempt(const Attempt& /*attempt*/) {}
  virtual void on_latency(Phase /*phase*/, Nanos /*duration*/) {}
  // At each timeout and at the end. `serial` tells one stuck destroy from another.
  virtual void on_stuck(std::uint64_t /*serial*/, const StuckDestroy& /*stuck*/, Nanos /*until*/) {}
  // With AnalysisOptions::timeline. `serial` is one life of one id; the subject fills in as it goes, and the
  // filter is not applied.
  virtual void on_step(std::uint64_t /*serial*/, const Subject& /*subject*/, Nanos /*time*/,
                       std::string_view /*what*/) {}
};

struct AnalysisOptions {
  std::size_t max_ids = 200'000;
  std::size_t max_qps = 200'000;
  std::size_t max_devices = 32;
  std::size_t max_peers = 256;
  std::size_t max_owners = 0;  // 0: no owner label
  Nanos slow_call = 100 * kMillisecond;
  Name host{};
  FactLimits facts{};
  std::uint64_t seed = 0;  // of the ids of facts and faults
  bool forgets = false;    // what is over a day old
  bool timeline = false;

  bool keeps_metrics = false;  // of each host in a report, beside their totals
  // If set, only what it accepts is counted and reported. The trackers and the judge still see everything.
  std::function<bool(const Subject&, Nanos)> filter{};
  Nanos since = 0;  // the period that it accepts
  Nanos until = kLatestTime;
};

}  // namespace cmwatch
