// Follows every connected QP. Kprobes tell what its owner does to it. What the device does to it raises no event, and
// shows only when a counter rises and the QPs are dumped.
#pragma once

#include <map>

#include "agent/analysis/identity/shared_values.h"
#include "agent/analysis/trackers/kernel_tracker.h"
#include "agent/analysis/trackers/qp_verdict.h"
#include "agent/model/connection_row.h"

namespace cmwatch {

class QpTracker {
 public:
  QpTracker(Ledger& ledger, Diagnosis& diagnosis, KernelTracker& kernel, DeviceTracker& devices)
      : ledger_(ledger), diagnosis_(diagnosis), kernel_(kernel), device_tracker_(devices) {}

  // Before the kernel's tracker takes the same event.
  void consume(const Event& event);
  // The kernel has no event left that is older than `time`.
  void advance(Nanos time);
  void finish();
  void clear();
  bool has_ready_qps(const std::string& device) const {
    const auto index = index_of(device);
    return index && devices_.at(*index).table.in_state(Qp::State::ready) > 0;
  }
  bool hears_kernel() const { return following_; }
  bool waits_for_time() const { return waiting_; }
  // Sets the gauges and the coverage signal.
  void describe(bool whole_input, Snapshot& snapshot) const;
  // The kernel's connections with their QPs, and the QPs that belong to none.
  void list(const RowSink& sink) const;

 private:
  struct Listed {
    std::uint32_t number = 0;
    Qp qp{};
  };
  struct Rise {
    Nanos since = 0;
    Nanos time = 0;
    QpFailure cause = QpFailure::other;
    std::uint64_t count = 0;
  };
  struct Dump {
    QpDump listed = QpDump::failed;
    Nanos began = 0;
    Nanos ended = 0;
    std::vector<Listed> qps{};
  };
  struct Device {
    QpTable table{};
    std::optional<QpWatch> watch{};
    bool present = false;
    bool inventoried = false;                          // since the kprobes came up
    bool overflowed = false;                           // since its last inventory
    std::uint64_t unplaced = 0;                        // failures that were counted while no dump could be had
    std::vector<Rise> rises{};                         // that no dump has explained yet
    std::vector<Listed> listing{};                     // of the dump that goes on
    std::deque<Dump> dumps{};                          // that wait for the kernel's events of their time
    std::deque<std::pair<Nanos, QpSuspect>> alarms{};  // fatal asynchronous events, which a counter may yet explain
    Nanos trusted_since = -kLatestTime;                // when its last inventory began
    bool has_qps = false;

    bool is_misread() const { return watch && (watch->sight & QpWatch::kMisread) != 0; }
  };
  using QpKey = std::pair<std::uint32_t, std::uint32_t>;  // the device's index, and the QP's number
  struct RetriedMove {
    Event last{};
    int failures = 0;
  };

  // qp_tracker.cpp: the table.
  Device* device_of(std::uint32_t index);
  bool put(Device& device, std::uint32_t number, Qp qp);
  Qp qp_of(const Event& event, std::uint32_t remote, QpState state);
  void on_move(const Event& event, const QpMoved& move);
  void on_timed_out_move(const Event& event, const QpMoved& move);
  void give_up_on_move(const QpKey& key);
  void give_up_on_moves(Nanos now);
  void on_failed_move(const Event& event, const QpMoved& move, Device& device);
  void end(std::uint32_t index, std::uint32_t number, bool stays);
  void on_id_destroyed(const Event& event);
  void on_async_event(const Event& event, const QpEvent& async);
  void on_coverage(const Coverage& coverage);
  void on_watch(const QpWatch& watch);
  KernelId* id_of(std::uint32_t index, std::uint32_t number, const Qp& qp) const;
  Qp with_its_connection(std::uint32_t index, std::uint32_t number, Qp qp);
  Subject subject_of(std::uint32_t index, const Qp& qp) const;
  std::optional<std::uint32_t> index_of(const std::string& name) const;
  std::size_t size() const;
  const Qp* qp_of(const KernelId& id) const;

  // qp_failures.cpp: rises, dumps and verdicts.
  void on_rise(const Event& event, const QpErrorsCounted& counted);
  void on_listed(const Event& event, const QpListed& listed);
  void on_dump_ended(const Event& event, const QpDumpEnded& ended);
  void settle(std::uint32_t index, Device& device, const Dump& dump);
  void apply(std::uint32_t index, Device& device, const Dump& dump, QpEvidence& evidence);
  void report(std::uint32_t index, const Device& device, const QpShare& share, bool dumped);
  void report_known(std::uint32_t index, const QpShare& share, bool certain);
  void count(const Subject& subject, QpFailure cause, std::uint64_t failures);

  Ledger& ledger_;
  Diagnosis& diagnosis_;
  KernelTracker& kernel_;
  DeviceTracker& device_tracker_;
  SharedValues<QpOwner> owners_;
  SharedValues<QpPath> paths_;
  std::map<std::uint32_t, Device> devices_;
  std::map<QpKey, RetriedMove> retried_moves_;
  bool following_ = false;  // the kprobes are on
  bool waiting_ = false;
  Nanos last_gap_ = -kLatestTime;
  Nanos kernel_time_ = 0;
};

}  // namespace cmwatch
