// The state of one host at one moment: all that /metrics and `status` show.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "agent/model/fault.h"
#include "agent/model/metric_set.h"

namespace cmwatch {

struct StuckDestroy {
  Subject subject{};
  std::uint32_t tid = 0;
  Cause cause = Cause::kernel;
  std::string prior_state{};  // "req_sent", or "unknown"
  Nanos since = 0;
  std::uint64_t timeouts = 0;
  std::string stack{};  // the kernel's, one frame a line
};

struct PendingConnect {
  Subject subject{};
  Side side = Side::active;
  Nanos since = 0;
};

struct PeerFailures {
  std::string peer{};
  std::uint64_t failures = 0;
};

std::vector<PeerFailures> worst_peers(const std::map<std::string, std::uint64_t>& failures, std::size_t limit);

struct SourceStatus {
  Source source = Source::lttng;
  bool up = false;
  std::string detail{};
};

struct PortCounts {
  int known = 0;  // and not ignored
  int active = 0;
  int awaiting_manager = 0;
  int awaited = 0;  // needed, and still given time to come up
  Nanos changed = 0;
};

struct Snapshot {
  PortCounts ports{};
  Nanos time = 0;
  MetricSet metrics{};
  std::vector<Fault> faults{};            // that last now, worst first
  std::vector<Fault> recent{};            // of the last 24 hours, no longer active, latest first
  std::vector<StuckDestroy> stuck{};      // oldest first
  std::vector<PendingConnect> pending{};  // the oldest 100
  std::vector<PeerFailures> top_peers{};  // the worst 10
  std::vector<SourceStatus> sources{};
  std::vector<std::string> qp_limits{};  // why the coverage of QPs is not whole
  std::vector<std::string> notes{};      // what could not be seen
  bool only_own = false;
};

// What a user without privileges may see: the faults of the host's devices, and what is their own.
Snapshot as_seen_by(std::uint32_t uid, Snapshot snapshot);

}  // namespace cmwatch
