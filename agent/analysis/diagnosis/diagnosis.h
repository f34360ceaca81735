// Turns one host's findings, and the evidence that is no finding, into faults. It looks for a local cause first, and
// takes silence for the far side's only when our messages are known to have left.
#pragma once

#include <deque>

#include "agent/analysis/diagnosis/fault_book.h"
#include "agent/analysis/diagnosis/rules.h"
#include "probes/events/recent_map.h"

namespace cmwatch {

struct Evidence {
  Suggestion suggests{};
  Subject subject{};
  Nanos since = 0;
  std::string sentence{};
};

// A healthy port completes a send in milliseconds.
inline constexpr Nanos kSendStall = 2 * kSecond;

class Diagnosis {
 public:
  // It hears each finding that the ledger reports.
  // `name_users` adds the owners that a device's new fault hits.
  Diagnosis(Ledger& ledger, std::function<void(Fault&)> name_users);

  // A state of this host, which keeps its fault open until it is released. `number` tells several of one cause apart.
  void hold(const Evidence& evidence, std::uint64_t number);
  // The fault ends `patience` later, unless the state comes back.
  void release(const HoldKey& key, std::string ending, Nanos patience = kRelapse, std::optional<Nanos> when = {});
  void sends_work(const std::string& device, std::uint8_t port);
  // Where the kernel shows completions and no posts, an unanswered request stands in for its post.
  void request_made(const std::string& device);
  void request_waits(const Subject& subject, Nanos asked);
  void completions_lost() { last_sent_.clear(); }
  // Or it was reset, which ends its faults as well.
  void device_gone(const std::string& device, std::string ending = "the device was removed");
  void rename_device(const std::string& from, const std::string& to);
  // Adds to the evidence of the device's local faults, and of one that opens soon.
  void note(const std::string& device, const std::string& sentence);

  // The peer's kernel answered us. `accepted`: and the connection was made.
  void answered(const Subject& subject, bool accepted = true);
  void heard_request(const Subject& subject);
  // Something on the device reaches a peer.
  void device_works(const std::string& device);
  // The same, learnt after another device's QPs failed: their faults are weighed again.
  void carries_traffic(const std::string& device);
  // What left at `asked` got no answer, and its retry has left too.
  void retried(const Subject& subject, Nanos asked);
  // A peer's kernel asked for patience, and nothing says which peer's.
  void heard_mra(const std::string& device);
  // An established connection ended without the peer's word. It is lost if a fault explains that, now or, if
  // `asked_peer`, soon.
  void ended_alone(const Subject& subject, bool asked_peer);
  // The QP of an established connection failed. That may be learnt after the connection has ended.
  void lost_its_qp(const Subject& subject);

  // Before each event, so that a verdict depends on the events' times and not on when ticks come.
  void advance(Nanos now);
  // The host has rebooted.
  void start_afresh();
  void finish();
  bool waits_for_time() const { return !retries_.empty() || !refusals_.empty() || book_.waits_for_time(); }
  void describe(Snapshot& snapshot) const { book_.describe(snapshot); }

  static constexpr Nanos kRelapse = 3 * kSecond;

 private:
  struct Retry {
    Subject subject;
    Nanos asked;
    Nanos due;
  };
  // Rejects from one server that are not yet known to be more than a race.
  struct Refusals {
    Evidence evidence;
    Fault so_far;
    Nanos last = 0;
  };
  struct Contact {
    Nanos heard = 0;
    Nanos answered = 0;
    Nanos accepted = 0;
  };
  struct Sent {
    Nanos time = 0;
    Nanos next_request = kLatestTime;
  };
  struct Ended {
    Subject subject;
    Nanos time;
  };

  void place(Finding& finding);
  OpenFault* weigh(const Finding& finding, const Suggestion& suggestion);
  OpenFault* weigh_refusal(const Finding& finding, const Evidence& evidence);
  OpenFault* weigh_silence(const Evidence& evidence);
  OpenFault* weigh_spread(const Evidence& evidence, bool from_log);
  OpenFault* device_fault(const Subject& subject, bool any_if_unknown);
  OpenFault* same_fault(FaultCause cause, const Subject& subject);
  OpenFault* explaining(const Finding& finding);
  OpenFault* open_or_join(const Evidence& evidence);
  bool posts_are_hidden() const;
  bool may_not_have_left(const Evidence& evidence) const;
  bool request_is_overdue(const std::string& device) const;
  void take_over(OpenFault& local);
  void adopt_lost(const OpenFault& silence);
  void report_peer_down(const OpenFault& silence, const Subject& subject);
  void compare_with_other_peers(const OpenFault& silence);
  void report_lost(const Subject& subject, Nanos time);
  void open_refusals(Nanos now);

  Ledger& ledger_;
  std::function<void(Fault&)> name_users_;
  FaultBook book_;
  std::deque<Retry> retries_;
  std::map<std::string, Refusals> refusals_;  // by the server's address and port
  std::deque<Ended> ended_;
  RecentMap<std::string, Nanos, 4096> lost_at_;     // by the pair of addresses
  RecentMap<std::string, Contact, 2048> contacts_;  // by the peer's address
  std::map<std::string_view, Nanos> worked_;        // by device label
  std::map<std::string_view, Nanos> last_troubled_;
  std::map<std::string_view, Sent> last_sent_;  // only while posts are hidden
  std::optional<Evidence> note_;
  Nanos next_refusal_check_ = kLatestTime;
};

}  // namespace cmwatch
