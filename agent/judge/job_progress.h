// What the samples of a job's processes show together.
#pragma once

#include <algorithm>

#include "agent/facts/place.h"
#include "agent/model/progress.h"

namespace cmwatch {

// A job is stalled once it has passed no data for this long.
inline constexpr Nanos kShortestStall = 15 * kSecond;

using Samples = std::vector<const PlacedFact*>;

struct JobProgress {
  struct WaitingData {
    const PlacedFact* sender;
    const PlacedFact* receiver;
  };

  // Of each host's samplings, the last counts.
  JobProgress(const Placed& placed, const Samples& all);

  bool is_still() const { return traffic == Traffic::none || traffic == Traffic::single_packets; }
  // Whether a member of any sample is set.
  template <typename Member>
  bool any(Member member) const {
    return std::ranges::any_of(samples, [&](const PlacedFact* at) { return *(*at)->progress.*member; });
  }

  Samples samples{};
  Samples processes{};  // one sample of each
  Samples halted{};     // of those, the stopped or frozen, or else the blocked
  Traffic traffic = Traffic::none;
  Nanos silent_for = kLatestTime;
  Nanos idle_for = kLatestTime;
  std::vector<WaitingData> waiting{};  // one for each QP whose packets its peer has not taken
};

inline const ProgressSample& sample_of(const PlacedFact* at) { return *(*at)->progress; }
// "blocked in a file system"
std::string describe_state(const ProgressSample& sample);

}  // namespace cmwatch
