// Matches the counters' increase, which says how many QPs failed and why, to the QPs that a dump shows in error.
#pragma once

#include <vector>

#include "agent/analysis/identity/qp_table.h"

namespace cmwatch {

using FailureCounts = std::array<std::uint64_t, kNames<QpFailure>.size()>;

struct QpSuspect {
  std::uint32_t number = 0;
  Qp qp{};
  bool reported = false;  // as an asynchronous event
};

struct QpEvidence {
  FailureCounts due{};                // counted before the dump began
  FailureCounts late{};               // counted since: the dump may have passed those QPs before they failed
  std::vector<QpSuspect> failed{};    // in error, and not by their owners' doing
  std::vector<QpSuspect> possible{};  // closed by their owners meanwhile, or in error for a reason that we missed
  bool complete = true;               // no QP that we know of is missing from the two
};

// `count` of the QPs `among` failed.
struct QpShare {
  QpFailure cause = QpFailure::other;
  std::uint64_t count = 0;
  std::vector<const QpSuspect*> among{};
  bool seen = false;                // all of those were seen in error
  bool has_all_candidates = false;  // no QP outside those can be meant
};

struct CounterMatch {
  std::vector<QpShare> shares{};
  FailureCounts carried{};      // late ones that wait for the next dump
  std::uint64_t uncounted = 0;  // failures that no counter showed; they are in the shares as `other`
};

CounterMatch match_counters(const QpEvidence& evidence);

}  // namespace cmwatch
