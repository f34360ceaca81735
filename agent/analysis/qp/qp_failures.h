// What a device does to a QP raises no event. This finds the QPs behind a rise of its counters, from the next dump.
#pragma once

#include "agent/analysis/cm/kernel_ids.h"
#include "agent/analysis/identity/qp_devices.h"
#include "agent/analysis/qp/counter_match.h"

namespace cmwatch {

class QpFailures {
 public:
  QpFailures(Ledger& ledger, QpDevices& qps, KernelIds& ids) : ledger_(ledger), qps_(qps), ids_(ids) {}

  void on_rise(const Event& event, const QpErrorsCounted& counted);
  void on_listed(const Event& event, const QpListed& listed);
  void on_dump_ended(const Event& event, const QpDumpEnded& ended);
  // A fatal asynchronous event, which a counter may yet explain.
  void on_alarm(std::uint32_t index, QpSuspect suspect);
  void count(const Subject& subject, QpFailure cause, std::uint64_t failures);
  void advance(Nanos time);
  void finish();
  bool is_busy(std::uint32_t index) const;
  bool waits_for_time() const { return waiting_; }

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
  struct Signs {
    std::uint64_t unplaced = 0;     // failures that were counted while no dump could be had
    std::vector<Rise> rises{};      // that no dump has explained yet
    std::vector<Listed> listing{};  // of the dump that goes on
    std::deque<Dump> dumps{};       // that wait for the kernel's events of their time
    std::deque<std::pair<Nanos, QpSuspect>> alarms{};
  };
  struct Reading {
    Nanos since;
    Nanos known;
    bool dumped;
  };

  Signs* signs_of(std::uint32_t index);
  void settle(std::uint32_t index, Signs& signs, const Dump& dump);
  void apply(std::uint32_t index, QpDevice& device, const Dump& dump, QpEvidence& evidence);
  Finding describe(const QpShare& share, const Subject& subject, std::string reason, Reading reading,
                   bool certain) const;
  void report(std::uint32_t index, const QpDevice& device, const QpShare& share, Reading reading);
  void report_known(std::uint32_t index, const QpShare& share, bool certain, Reading reading);

  Ledger& ledger_;
  QpDevices& qps_;
  KernelIds& ids_;
  std::map<std::uint32_t, Signs> signs_;  // by device
  bool waiting_ = false;
  Nanos kernel_time_ = 0;
};

}  // namespace cmwatch
