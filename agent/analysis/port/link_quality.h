// A link that works, and badly: from samples of its counters to facts. docs/draining.md has each threshold's reason.
#pragma once

#include "agent/analysis/ledger.h"

namespace cmwatch {

class LinkQuality {
 public:
  // `best_rate` is the highest that the port has had, or 0.
  void sample(FactWriter& writer, const Subject& port, const LinkSampled& sampled, Nanos now, std::int64_t best_rate);

 private:
  struct Streak {
    Nanos since = 0;  // the first bad sample of those in a row
    Nanos last = -kLatestTime;
    int samples = 0;
  };

  std::array<Streak, kNames<LinkMeasure>.size()> streaks_{};
};

}  // namespace cmwatch
