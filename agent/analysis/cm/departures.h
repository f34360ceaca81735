// Requests that may not have left this host. On a kernel that shows completions of sends and no posts, an unanswered
// request stands in for its post.
#pragma once

#include <deque>

#include "agent/analysis/ledger.h"

namespace cmwatch {

// A healthy port completes a send in milliseconds.
inline constexpr Nanos kSendStall = 2 * kSecond;

class Departures {
 public:
  explicit Departures(Ledger& ledger) : ledger_(ledger) {}

  void completed(const Name& device);
  void requested(const Name& device);
  void forget() { sent_.clear(); }
  // The request has had no answer since `asked`. States that sends are overdue, if they are.
  void waits(const Subject& subject, Nanos asked);
  // Whether its silence then says nothing of the peer.
  bool is_in_doubt(const Name& device, Nanos asked) const {
    return may_not_have_left(device, asked) || overdue_since(device);
  }
  // Reports an attempt that was given up before its request had left, once a stall of the sends would be known.
  void report_later(Finding abandoned);
  void report_due(Nanos now);
  bool waits_for_time() const { return !abandoned_.empty(); }

 private:
  struct Sent {
    Nanos time = 0;
    Nanos next_request = kLatestTime;
  };

  bool posts_are_hidden() const;
  bool may_not_have_left(const Name& device, Nanos asked) const;
  std::optional<Nanos> overdue_since(const Name& device) const;

  Ledger& ledger_;
  std::map<std::string_view, Sent> sent_;  // the last, by device label
  std::deque<Finding> abandoned_;
};

}  // namespace cmwatch
