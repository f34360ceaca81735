#include "agent/analysis/qp/counter_match.h"

#include <algorithm>
#include <numeric>

namespace cmwatch {
namespace {

void append(std::vector<const QpSuspect*>& among, const std::vector<QpSuspect>& suspects) {
  for (const QpSuspect& suspect : suspects) among.push_back(&suspect);
}

}  // namespace

CounterMatch match_counters(const QpEvidence& evidence) {
  CounterMatch verdict{.carried = evidence.late};
  FailureCounts counts = evidence.due;
  const std::uint64_t found = evidence.failed.size();
  std::uint64_t counted = std::accumulate(counts.begin(), counts.end(), std::uint64_t{0});
  for (std::size_t cause = 0; cause < counts.size() && counted < found; ++cause) {
    const std::uint64_t taken = std::min(verdict.carried[cause], found - counted);
    verdict.carried[cause] -= taken;
    counts[cause] += taken;
    counted += taken;
  }
  verdict.uncounted = found - std::min(found, counted);
  counts[number(QpFailure::other)] += verdict.uncounted;

  const std::uint64_t missing = counted - std::min(found, counted);
  // More failures than QPs to lay them on means that some QP is hidden from us, and then any of them may be.
  const bool has_all_candidates = evidence.complete && missing <= evidence.possible.size();
  const bool one_cause = std::count(counts.begin(), counts.end(), 0) + 1 == std::ssize(counts);
  for (const QpFailure cause : all<QpFailure>()) {
    const std::uint64_t count = counts[number(cause)];
    if (count == 0) continue;
    if (found > 0 && (one_cause || missing == 0)) {
      append(verdict.shares.emplace_back(QpShare{cause, std::min(count, found), {}, true, true}).among,
             evidence.failed);
    }
    if (missing == 0) continue;
    QpShare& share =
        verdict.shares.emplace_back(QpShare{cause, one_cause ? missing : count, {}, false, has_all_candidates});
    if (!one_cause) append(share.among, evidence.failed);
    append(share.among, evidence.possible);
  }
  return verdict;
}

}  // namespace cmwatch
