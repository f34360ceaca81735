// Did our message leave? Pairs the CM's posts with their completions, port by port.
#pragma once

#include <deque>

#include "agent/analysis/cm/kernel_ids.h"
#include "agent/analysis/port/port_tracker.h"

namespace cmwatch {

class SendTracker {
 public:
  SendTracker(Ledger& ledger, KernelIds& ids, PortTracker& links) : ledger_(ledger), ids_(ids), links_(links) {}

  void consume(const Event& event);
  // A completion may be among what was lost. A stall that is known goes on until one is seen.
  void distrust();
  void clear();
  void advance(Nanos now);
  void finish() { ids_.lifecycle().departures().report_due(kLatestTime + kSendStall); }
  bool waits_for_time() const { return next_due_ != kLatestTime || ids_.lifecycle().departures().waits_for_time(); }
  void describe(Snapshot& snapshot) const;

 private:
  using PortKey = std::pair<std::uint32_t, std::uint8_t>;  // the device's index, and its port
  struct Post {
    std::uint64_t transaction;
    Nanos time;
    std::optional<Message> message;
  };
  struct Port {
    std::deque<Post> posts{};
    Nanos last_completion = 0;
    bool stalled = false;
    std::size_t stuck_before_gap = 0;
    bool removed = false;
  };
  // A message that expects an answer, and so may be sent again.
  struct Exchange {
    IdRef id{};
    Nanos last_left = 0;
  };

  Port* port_at(const PortKey& key);
  Subject subject_of(const PortKey& key) const;
  void posted(const Event& event, const MadPosted& post);
  void completed(const MadCompleted& done);
  void check_stalls(Nanos now);
  void left(const MadCompleted& done, Message message);

  Ledger& ledger_;
  KernelIds& ids_;
  PortTracker& links_;
  std::map<PortKey, Port> ports_;
  RecentMap<std::uint64_t, Exchange, 16384> exchanges_;  // by transaction
  Nanos next_due_ = kLatestTime;
  Nanos now_ = 0;
};

}  // namespace cmwatch
