// One host's facts, bounded. The current ones are those that can still change a verdict; the rest are its history.
#pragma once

#include <deque>
#include <functional>
#include <list>
#include <map>
#include <unordered_map>

#include "agent/model/fact.h"
#include "probes/events/recent_map.h"

namespace cmwatch {

class FactStore {
 public:
  FactStore(Name host, FactLimits limits, std::uint64_t seed)
      : host_(std::move(host)), limits_(limits), last_id_(seed) {}

  // Adds it, or counts it in one that is alike. Returns that one's id. A state stays open until it is closed.
  std::uint64_t add(Fact fact);
  void close(const std::function<bool(const Fact&)>& which, Nanos time, const Name& ending);
  // Counts one less of a fact that no fault has taken. False if one has.
  bool take_back(const Fact& fact);
  // Takes a fact that an earlier run of the agent stored.
  void restore(Fact fact);
  // What follows is from that line of a log. Its order can then be compared with that of other hosts' lines.
  void at_line(std::uint64_t line) { order_ = std::max(order_, line * kFactsOfLine); }
  void rename_device(const Name& from, const Name& to);
  // What follows is from another boot, or has another clock.
  void next_boot(bool clock_restarts);
  // Moves the current facts that `is_settled` into the history, and drops the history from before `oldest`.
  void retire(const std::function<bool(const Fact&)>& is_settled, Nanos oldest);

  const FactLimits& limits() const { return limits_; }
  std::size_t open_states() const { return open_states_; }
  // Whether a current fact is a state or a failure, without which there is no verdict.
  bool has_evidence() const { return has_evidence_; }
  bool has_had_trouble(const Address& peer) const;
  std::list<Fact>& current() { return current_; }
  const std::list<Fact>& current() const { return current_; }
  void for_each(const std::function<void(const Fact&)>& visit) const;
  // These go up when the current facts change, and when any do.
  std::uint64_t current_changes() const { return current_changes_; }
  std::uint64_t changes() const { return order_; }
  std::uint64_t take_dropped() { return std::exchange(dropped_, 0); }

 private:
  static constexpr std::uint64_t kFactsOfLine = 16;

  // The order of a peer's latest trouble and success. Facts are counted together only if the other sort has not come
  // between.
  struct LastOrders {
    std::uint64_t trouble = 0;
    std::uint64_t success = 0;
    std::vector<std::uint64_t> unseen{};  // the keys of its runs of successes that no current fact shows
  };

  std::uint64_t add_trouble(Fact fact, std::uint64_t key);
  void add_run(Fact fact, std::uint64_t key);
  void show_success(Fact run, Nanos time);
  Fact& push(Fact fact);
  template <typename Facts>
  std::size_t thin_out(Facts& facts);
  void note_dropped(const Fact& fact);
  void count_listed_qps(const Fact& added);
  void reindex();

  const Name host_;
  const FactLimits limits_;
  std::list<Fact> current_;
  std::unordered_map<std::uint64_t, Fact*> alike_;
  std::unordered_map<std::uint64_t, Fact> runs_;  // the latest run of each success and context
  std::deque<Fact> past_troubles_;
  std::deque<Fact> past_runs_;
  std::map<std::uint32_t, Fact> gaps_;  // the time of what was dropped, by uid
  std::size_t listed_qps_ = 0;          // or fewer
  RecentMap<std::uint64_t, LastOrders, 16'384> last_orders_;
  std::vector<std::uint64_t> working_devices_;  // as LastOrders::unseen
  std::uint64_t last_qp_failure_ = 0;
  std::uint64_t last_state_change_ = 0;
  std::size_t open_states_ = 0;
  bool has_evidence_ = false;
  std::uint16_t boot_ = 0;
  std::uint64_t order_ = 0;
  std::uint64_t last_id_;
  std::uint64_t current_changes_ = 0;
  std::uint64_t dropped_ = 0;
};

}  // namespace cmwatch
