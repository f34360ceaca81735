// Times destroys, as the kprobes, the kernel log or an application's watchdog see them. The kernel's own timeout is
// evidence and not the clock: its period is 10 s on some kernels, and from zero to 86 s on others.
#pragma once

#include <unordered_map>

#include "agent/analysis/destroy/stuck_destroys.h"

namespace cmwatch {

class DestroyTracker {
 public:
  DestroyTracker(Ledger& ledger) : ledger_(ledger), stuck_(ledger) {}

  // The kprobes name only a thread, so each thread's latest destroy is remembered.
  void kernel_destroy_began(std::uint32_t tid, std::uint64_t serial, Subject subject,
                            std::optional<CmState> state = {});
  void consume(const Event& event);
  void application_timeout(const Event& event, const DestroyTimedOut& timeout, std::uint64_t serial,
                           const Subject& subject);
  void application_destroy_ended(const Event& event) { stuck_.end(application_key(event), event.time); }
  void process_exited(const Event& event);
  // A return may be among what was lost, and must not be taken for a hang.
  void distrust();
  // Each run of the probe hides the kernel's addresses in its own way, so the next has other names for the same ids.
  void probe_stopped();
  // Before each of the kernel's events.
  void count_due(Nanos now);
  // Ends what has long shown no sign. Each view has its own clock.
  void advance(bool applications);
  void close_unknown_hangs() { stuck_.close_unknown_hangs(); }
  void clear();
  void finish();
  bool waits_for_time() const { return stuck_.waits_for_time() || timed_ > 0 || !listeners_.empty(); }
  void describe(Snapshot& snapshot) const { stuck_.describe(snapshot); }

 private:
  using Key = StuckDestroys::Key;
  using Seen = StuckDestroys::Seen;

  // One thread's destroy in the kernel.
  struct Wait {
    Subject subject{};
    std::uint64_t serial = 0;
    Nanos since = 0;
    bool since_known = true;
    bool entered = false;  // it is in cm_destroy_id
    bool doubted = false;
    std::string thread{};
    std::string stack{};
    std::optional<CmState> prior_state{};
    std::uint64_t object = 0;
    std::uint64_t counted = 0;
    // The kernel's own calls.
    Nanos last_call = 0;
    Nanos period = 0;
    std::uint64_t by_calls = 0;
  };
  // A listener's lines in the log, which may be a spin of microseconds.
  struct LoggedListener {
    Nanos last_line = 0;
    Nanos counted_until = 0;
    bool alone = true;
  };

  static Key thread_key(std::uint32_t tid) { return {Seen::by_kprobe, tid, 0, 0}; }
  static Key application_key(const Event& event) {
    return {Seen::by_application, event.pid_namespace, event.pid, event.id};
  }
  static Nanos next_timeout(const Wait& wait);
  Wait* wait_of(const Event& event, Nanos since_if_new);
  void enter(const Event& event, Wait& wait);
  void on_entered(const Event& event);
  void on_kernel_timeout(const Event& event, const CmDestroyTimedOut& timeout);
  void on_returned(const Event& event);
  void on_still_waiting(const Event& event, const CmDestroyWaits& waits);
  void count_up_to(std::uint32_t tid, Wait& wait, std::uint64_t total);
  void forget_thread(std::uint32_t tid, Nanos when);
  std::optional<Nanos> patience_with(const Key& key) const;

  void log_timeout(const LoggedTimeout& timeout);
  void count_logged(std::uint64_t object, std::optional<CmState> prior_state);
  void count_lone_listeners(Nanos before);
  void hung_task(const Event& event, const LoggedHungTask& task);

  Ledger& ledger_;
  StuckDestroys stuck_;
  std::unordered_map<std::uint32_t, Wait> waits_;
  std::size_t timed_ = 0;  // those that are entered and not doubted
  Nanos next_due_ = kLatestTime;
  Nanos last_expiry_ = 0;
  std::map<std::uint64_t, LoggedListener> listeners_;
  Nanos log_period_ = 0;  // 0 until an id has had two lines
  bool log_spins_ = false;
};

}  // namespace cmwatch
