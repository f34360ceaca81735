// What happens to a device rather than to one id: removals, QP events, and the kernel's CM counters.
#pragma once

#include <deque>
#include <map>
#include <optional>

#include "agent/analysis/ledger.h"
#include "probes/events/recent_map.h"

namespace cmwatch {

class DeviceTracker {
 public:
  DeviceTracker(Ledger& ledger) : ledger_(ledger) {}

  void consume(const Event& event);
  void removed_in_kernel(const Event& event, std::size_t ids, std::size_t listeners, bool moved);
  void renamed(const Name& from);
  // Each id of each process reports the same removal; an id that began after the last one shows a new one.
  void removed_under_application(const Subject& subject, std::optional<Nanos> id_began);
  void qp_event(const Event& event, const QpEvent& qp, const Subject& subject, bool qp_has_failed = false);
  void inline_sizes(const InlineSizes& agreed, const Subject& subject);
  // Reports the QP events that have waited for their owner since before `time`.
  void release_findings(Nanos time);
  bool waits_for_time() const { return !ownerless_.empty(); }
  void describe(Snapshot& snapshot) const;

 private:
  struct Ownerless {
    std::uint32_t qp;  // 0: unknown
    AsyncEvent type;
    Finding finding;
  };
  struct Retries {
    Nanos window_start = 0;
    double in_window = 0;
    std::optional<Nanos> reported;
  };

  void list_gids(const Name& device, const GidsListed& listed);
  void count_removal(const Subject& subject, std::string reason);
  void counter(const Event& event, const CmCounter& sample);

  Ledger& ledger_;
  std::map<std::string_view, Nanos> removed_at_;
  std::map<std::string_view, Retries> retries_;
  std::set<std::pair<std::int64_t, std::int64_t>> inline_sizes_;
  std::deque<Ownerless> ownerless_;
  RecentMap<std::uint64_t, Nanos, 1024> last_wqe_told_;
  MetricSet unselected_;  // the counters that a filter leaves out
};

}  // namespace cmwatch
