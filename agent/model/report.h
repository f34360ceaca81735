// All that `cmwatch analyze` says about its input. Every string has been through printable().
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "agent/model/fact.h"
#include "agent/model/snapshot.h"

namespace cmwatch {

struct Tally {
  std::string name{};
  std::uint64_t count = 0;
};

// The findings of one host that share their kind, cause, device and peer.
struct FindingGroup {
  std::string host{};
  std::string peer{};
  Finding example{};  // the first
  std::uint64_t count = 0;
  bool lower_bound = false;
  Nanos first = 0;
  Nanos last = 0;
  std::vector<Tally> owners{};  // most first
};

// A slow attempt or a stuck destroy.
struct Span {
  std::string host{};
  Subject subject{};
  std::string state{};  // the attempt's outcome, or "stuck"
  Nanos begin = 0;
  Nanos end = 0;

  Nanos duration() const { return end - begin; }
};

struct Latency {
  Phase phase = Phase::addr;
  std::uint64_t count = 0;
  Nanos min = 0;
  Nanos p50 = 0;
  Nanos p90 = 0;
  Nanos p99 = 0;
  Nanos max = 0;
};

struct ActivityBin {
  std::uint64_t attempts = 0;
  std::uint64_t failures = 0;  // among the attempts
  std::uint64_t timeouts = 0;
};

struct Activity {
  Nanos begin = 0;
  Nanos bin_width = 0;
  std::vector<ActivityBin> bins{};
};

struct PeerTotals {
  std::string peer{};
  std::uint64_t attempts = 0;
  std::uint64_t failures = 0;
};

inline constexpr std::string_view kSeveralOwners = "several owners";

struct ConnectionEnd {
  std::string host{};
  std::string owner{};
  Outcome outcome = Outcome::established;
};

// Connections whose two ends were seen on two hosts, and ended alike.
struct JoinedConnections {
  ConnectionEnd active{};
  ConnectionEnd passive{};
  std::string source{};  // of the first, as its active side sees it
  std::string destination{};
  std::uint64_t count = 0;
};

// QPs that failed alike on one host, and whose other ends were seen on another.
struct JoinedQps {
  struct End {
    std::string host{};
    std::string device{};
    std::string owner{};
    std::uint32_t qp = 0;  // of the first
  };

  End failed{};
  End other{};
  QpFailure cause = QpFailure::other;
  std::uint64_t count = 0;
};

struct CommonCause {
  std::string what{};  // "peer" or "device"
  std::string name{};
  std::uint64_t failures = 0;
  std::uint64_t all_failures = 0;
  std::uint64_t hosts = 0;
};

struct ClockSkew {
  std::string ahead{};
  std::string behind{};
  Nanos at_least = 0;
};

struct Timeline {
  struct Step {
    Nanos time = 0;
    std::string what{};
  };

  std::string host{};
  Subject subject{};
  std::vector<Step> steps{};
};

struct Milestone {
  Nanos time = 0;
  std::string host{};
  std::string what{};
};

struct HostReport {
  std::string name{};  // empty for a single input that names no host
  Nanos begin = 0;
  Nanos end = 0;
  std::vector<Tally> coverage{};               // each signal's level
  std::shared_ptr<const MetricSet> metrics{};  // with AnalysisOptions::keeps_metrics
};

// clang-format off
#define CMWATCH_OUTCOMES_OF_REPORTS(X) X(rdma_fault) X(application) X(no_rdma_fault) X(unknown)
#define CMWATCH_PROGRESSES(X) X(moving) X(stalled) X(ended) X(unknown)
// clang-format on
CMWATCH_NAMED_ENUM(Answer, CMWATCH_OUTCOMES_OF_REPORTS);
CMWATCH_NAMED_ENUM(Progress, CMWATCH_PROGRESSES);

// What the scheduler says of the job that was asked about.
struct ScheduledJob {
  std::string id{};
  std::string state{};                    // such as "CANCELLED"
  std::vector<std::string> lost_hosts{};  // of the job's, those that it lost contact with
};

struct Conclusion {
  Answer outcome = Answer::unknown;
  std::string summary{};
  std::optional<Milestone> first{};  // what failed first
  std::vector<Culprit> culprits{};
  std::vector<std::string> drain{};
  std::size_t hosts_seen = 0;
  std::vector<std::string> blind{};
  std::optional<ScheduledJob> job{};
  std::optional<EndReason> reason{};
  Progress progress = Progress::unknown;
};

// One host in the picture of the first fault.
struct HostTile {
  enum class Role : std::uint8_t { well, hit, culprit };

  std::string name{};
  std::map<std::string, Role> devices{};
  Role role = Role::well;
  bool is_blind = false;
  std::size_t place = 0;  // in the order of failures, from 1
  Nanos failed = 0;
};

struct Report {
  struct Input {
    std::string path{};
    std::string format{};
  };

  Conclusion conclusion{};
  std::vector<HostTile> tiles{};
  std::vector<Input> inputs{};
  std::string job{};  // that was asked about
  std::vector<HostReport> hosts{};
  MetricSet totals{};           // of all hosts, without histograms' buckets
  std::vector<Fault> faults{};  // worst first
  std::vector<Milestone> chronology{};
  std::vector<FindingGroup> findings{};                   // worst first
  std::map<std::string, std::uint64_t> stuck_by_state{};  // the CM state at the start of the destroy
  std::vector<Span> stuck{};                              // longest first
  std::vector<Span> slowest{};                            // the same
  std::vector<Latency> latency{};
  std::vector<PeerTotals> top_peers{};
  Activity activity{};
  std::vector<JoinedConnections> joined{};
  std::vector<JoinedQps> joined_qps{};
  std::vector<CommonCause> common_causes{};
  std::vector<ClockSkew> clock_skew{};
  std::vector<Timeline> timelines{};
  bool skipped_input = false;
  std::uint64_t unread_lines = 0;  // that look like RDMA errors, and were not understood
  std::vector<std::string> unread_examples{};
  std::vector<std::string> warnings{};
  std::vector<std::string> notes{};
};

}  // namespace cmwatch
