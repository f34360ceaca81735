// When each source was up. Counting goes by the time of the event, because sources lag by different amounts.
#pragma once

#include <array>
#include <deque>
#include <string>

#include "probes/events/event.h"

namespace cmwatch {

class Authority {
 public:
  // True if the source went up or down.
  bool update(Nanos time, const Coverage& coverage);
  // Up at `time`, with all of `abilities`.
  bool at(Source source, Nanos time, std::int64_t abilities = 0) const;
  bool now(Source source, std::int64_t abilities = 0) const;
  bool ever(Source source, std::int64_t abilities = 0) const;
  bool up(Source source, std::int64_t abilities, bool at_any_time) const {
    return at_any_time ? ever(source, abilities) : now(source, abilities);
  }
  // It has said whether it is up.
  bool is_heard(Source source) const { return !history(source).changes.empty(); }
  bool is_forbidden(Source source) const {
    return is_heard(source) && (history(source).changes.back().abilities & ability::kForbidden) != 0;
  }
  const std::string& detail(Source source) const { return history(source).detail; }

  bool kprobe_counts_timeouts(Nanos time) const {
    return at(Source::kprobe, time, ability::kTimeouts) || at(Source::kprobe, time, kBracketsDestroys);
  }

  static constexpr std::int64_t kBracketsDestroys = ability::kDestroyEntry | ability::kDestroyReturn;

 private:
  struct Change {
    Nanos time;
    bool up;
    std::int64_t abilities;

    bool gives(std::int64_t wanted) const { return up && (abilities & wanted) == wanted; }
  };
  struct History {
    std::deque<Change> changes;
    std::string detail;
  };

  const History& history(Source source) const { return histories_[static_cast<std::size_t>(source)]; }

  std::array<History, kNames<Source>.size()> histories_;
};

}  // namespace cmwatch
