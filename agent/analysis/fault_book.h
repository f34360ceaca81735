// Turns one host's successive verdicts into faults: it opens each once, keeps its id, and ends it once.
#pragma once

#include <deque>
#include <unordered_map>

#include "agent/analysis/ledger.h"
#include "agent/judge/judge.h"

namespace cmwatch {

class FaultBook {
 public:
  explicit FaultBook(Ledger& ledger) : ledger_(ledger) {}

  // Before each event, so that a verdict depends on the events' times and not on when ticks come.
  void advance(Nanos now);
  // After each event. It judges if the facts have changed, and the last judgement is not too recent.
  void review();
  // Takes up the faults of restored facts as they stood at `time`, without announcing them.
  void resume(Nanos time);
  // The host has rebooted, or the input ends.
  void finish(bool rebooted);
  bool waits_for_time() const { return due_ != kLatestTime; }
  void describe(Snapshot& snapshot) const;

 private:
  struct Entry {
    Fault fault{};
    bool is_selected = true;
    bool is_judged = false;  // the latest judgement has it
    bool said_peer_is_down = false;
    bool is_compared = false;
  };

  std::vector<Fact> own_devices() const;
  void judge_at(Moment moment, bool quietly = false);
  Entry& entry_for(const Verdict& verdict, const Fault& fault);
  void announce(Entry& entry, const Fault& fault, bool quietly);
  void withdraw(Entry& entry, const std::unordered_map<std::uint64_t, std::uint64_t>& successors);
  void report_conclusions(const Verdict& verdict, Entry& entry, bool quietly);
  void compare_peers(const Verdict& latest, const std::vector<Verdict>& verdicts, const Fault& fault);
  void retire(Nanos now);

  Ledger& ledger_;
  std::map<std::uint64_t, Entry> entries_;  // those whose facts are current
  std::deque<Fault> recent_;
  std::unordered_map<std::uint64_t, std::uint64_t> lost_reported_;  // by fact
  std::uint64_t judged_changes_ = 0;
  Nanos now_ = 0;
  Nanos rests_until_ = -kLatestTime;
  Nanos due_ = kLatestTime;
  Nanos next_retirement_ = -kLatestTime;
};

}  // namespace cmwatch
