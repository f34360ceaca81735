// The destroys that are stuck now, whoever saw them, and the incident that they make together.
#pragma once

#include <tuple>

#include "agent/analysis/ledger.h"

namespace cmwatch {

class StuckDestroys {
 public:
  enum class Seen : std::uint8_t { by_kprobe, in_log, by_application };
  using Key = std::tuple<Seen, std::uint64_t, std::uint64_t, std::uint64_t>;

  struct Stuck : StuckDestroy {
    std::uint64_t serial = 0;
    Nanos last_sign = 0;
    bool counted = false;
    bool is_stated = false;
  };
  struct Timeouts {
    std::uint64_t count = 1;
    bool counts = true;  // false if another source has the authority
    bool from_log = false;
    std::string evidence{};
  };

  StuckDestroys(Ledger& ledger) : ledger_(ledger) {}

  Stuck* find(const Key& key);
  Stuck& at(const Key& key, const Subject& subject, Nanos since, std::uint64_t serial);
  void timed_out(Stuck& stuck, const Timeouts& timeouts);
  // Timeouts that belong to no known destroy.
  void count_unseen(std::uint64_t lines);
  void end(const Key& key, Nanos when);
  // Ends those for which `ended` gives a time.
  void end_if(const std::function<std::optional<Nanos>(const Key&, const Stuck&)>& ended);
  // Those that an earlier run of the agent stated, and that this one has not met again.
  void close_unknown_hangs();
  void end_incident_if_quiet(bool input_ends);
  bool waits_for_time() const { return incidents_[0] || incidents_[1] || !stuck_.empty(); }
  void describe(Snapshot& snapshot) const;

  static constexpr const char* kKernelCause = "CM messages were sent and their send completions are missing";

 private:
  struct Incident {
    Nanos begin = 0;
    Nanos last = 0;
    std::uint64_t timeouts = 0;
    std::uint64_t destroys = 0;
    bool lower_bound = false;
  };

  void state_hang(Stuck& stuck, const std::string& reason);
  void report_end(const Incident& incident);
  void count(const Subject& subject, Cause cause, std::string reason, const Timeouts& timeouts, bool new_destroy);
  void end(std::map<Key, Stuck>::iterator stuck, Nanos when);

  Ledger& ledger_;
  std::map<Key, Stuck> stuck_;
  std::array<std::optional<Incident>, 2> incidents_;  // programs' own, which any user can keep going, and the kernel's
};

}  // namespace cmwatch
