// Follows every connected QP through what its owner does to it, as the kprobes tell.
#pragma once

#include "agent/analysis/cm/device_tracker.h"
#include "agent/analysis/qp/qp_failures.h"
#include "agent/model/connection_row.h"

namespace cmwatch {

class QpTracker {
 public:
  QpTracker(Ledger& ledger, KernelIds& ids, DeviceTracker& devices)
      : ledger_(ledger), ids_(ids), device_tracker_(devices) {}

  // Before the kernel's tracker takes the same event.
  void consume(const Event& event);
  // The kernel has no event left that is older than `time`.
  void advance(Nanos time);
  void finish();
  void clear();
  // Those in error count, since a link's QPs may fail a moment before its port says that it is down.
  bool has_connected_qps(const Name& device) const {
    const auto index = qps_.index_of(device);
    const QpTable* table = index ? &qps_.all().at(*index).table : nullptr;
    return table != nullptr && table->in_state(Qp::State::ready) + table->in_state(Qp::State::error) > 0;
  }
  bool hears_kernel() const { return qps_.following; }
  // Whether the failure of any QP that we know would show.
  bool sees_failures() const;
  bool waits_for_time() const { return failures_.waits_for_time() || !retried_moves_.empty(); }
  // Sets the gauges and the coverage signal.
  void describe(bool whole_input, bool devices_hidden, Snapshot& snapshot) const;
  // The kernel's connections with their QPs, and the QPs that belong to none.
  void list(const RowSink& sink) const;

 private:
  using QpKey = std::pair<std::uint32_t, std::uint32_t>;  // the device's index, and the QP's number
  struct RetriedMove {
    Event last{};
    int failures = 0;
  };

  void on_move(const Event& event, const QpMoved& move);
  void on_timed_out_move(const Event& event, const QpMoved& move);
  void give_up_on_move(QpKey key);
  void give_up_on_moves(Nanos now);
  void on_failed_move(const Event& event, const QpMoved& move, QpDevice& device);
  void end(std::uint32_t index, std::uint32_t number, bool stays);
  void note_closing(std::uint32_t index, const QpDevice& device, const Qp& last);
  void note_owners(Nanos now);
  void on_id_destroyed(const Event& event);
  void on_async_event(const Event& event, const QpEvent& async);
  void on_traffic(const TrafficSeen& seen);
  void on_coverage(const Coverage& coverage);
  void on_watch(const QpWatch& watch);
  const Qp* qp_of(const KernelId& id) const;

  Ledger& ledger_;
  KernelIds& ids_;
  DeviceTracker& device_tracker_;
  QpDevices qps_{ledger_, ids_.registry()};
  QpFailures failures_{ledger_, qps_, ids_};
  std::map<QpKey, RetriedMove> retried_moves_;
  RecentMap<std::uint64_t, Nanos, 1024> closings_;  // by device and pid
  Nanos owners_noted_ = 0;
};

}  // namespace cmwatch
