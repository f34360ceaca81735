// Keeps each signal that the kernel offers switched on as modules come and go, and says what that covers.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>

#include "probes/kernel/btf_layouts.h"
#include "probes/kernel/trace_instance.h"

namespace cmwatch::kernel {

enum class Kprobes : std::uint8_t { none, all_but_qps, all };

class ArmedSignals {
 public:
  struct Armed {
    const Signal* signal = nullptr;
    RecordFormat format;
  };

  ArmedSignals(TraceInstance& instance, Kprobes kprobes) : instance_(instance), kprobes_(kprobes) {}

  // Drain the buffers first: record types are given out again after an unload. Gaps and missed hits go to `losses`.
  void refresh(const EventSink& losses);
  // For a kprobe that is wanted for a moment only. It stays defined, because the kernel empties our buffer when an
  // event that was used in it is removed.
  bool resume_kprobe(const Signal& signal);
  void suspend(const Signal& signal);

  void give_up_on_qps(std::string why) { why_qps_are_unread_ = std::move(why); }

  const Armed* find(std::uint16_t type) const { return type < armed_.size() ? armed_[type].get() : nullptr; }
  Event tracepoint_coverage() const;
  Event kprobe_coverage() const;
  bool is_armed(const Signal& signal) const { return types_.contains(&signal); }

 private:
  Result<> define_kprobe(const Signal& signal);
  bool arm_kprobe(const Signal& signal);
  void disarm_kprobe(const Signal& signal);
  bool enable(const Signal& signal);
  void forget(const Signal& signal);
  bool refresh_tracepoint(const Signal& signal);
  bool refresh_kprobe(const Signal& signal);
  std::int64_t qp_abilities() const;
  void check_hits(const EventSink& losses);

  TraceInstance& instance_;
  Kprobes kprobes_;
  std::optional<Result<BtfLayouts>> layouts_;  // only during a refresh that needs them
  std::vector<std::unique_ptr<Armed>> armed_;  // by type
  std::map<const Signal*, std::uint16_t> types_;
  std::map<const Signal*, std::uint64_t> tried_generation_;  // a refused kprobe waits for its module's next load
  std::map<std::string, std::int64_t> missed_;
  std::set<const Signal*> unsafe_;  // tracepoints that could harm this kernel
  std::map<const Signal*, std::string> refusals_;
  std::string why_qps_are_unread_;
  std::string coarse_clock_;  // the clock source's name, if it is one
  std::int64_t self_test_hits_ = 0;
  bool kprobes_fire_ = true;
  Nanos tracepoints_checked_ = 0;  // their records flow while the slower kprobes are still being armed
};

}  // namespace cmwatch::kernel
