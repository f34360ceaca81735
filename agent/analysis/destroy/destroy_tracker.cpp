#include "agent/analysis/destroy/destroy_tracker.h"

#include <algorithm>

#include "agent/analysis/sweep.h"
#include "probes/events/text.h"

namespace cmwatch {
namespace {

// Where the kernel's period is 10 s, its timer is up to 0.64 s late, and its call is the one that counts.
constexpr Nanos kTimerSlack = 700 * kMillisecond;
constexpr Nanos kShortestPeriod = kDestroyTimeoutPeriod - 100 * kMillisecond;
constexpr Nanos kLongestTenSeconds = 15 * kSecond;
// Longer than any period that the kernel chooses.
constexpr Nanos kUnknownPatience = 130 * kSecond;
constexpr Nanos kBlindPatience = 600 * kSecond;
constexpr std::size_t kMaxDestroyers = 32768;
constexpr std::size_t kMaxLoggedListeners = 1024;

bool is_ten_seconds(Nanos period) { return period != 0 && period <= kLongestTenSeconds; }
Nanos patience_for(Nanos period) {
  return period == 0 ? kUnknownPatience : is_ten_seconds(period) ? 25 * kSecond : period * 3 / 2;
}

std::string printable_lines(std::string_view text) {
  std::string lines;
  text = text.substr(0, 4096);
  while (!text.empty()) lines += printable(take_until(text, '\n')) + "\n";
  return lines;
}

}  // namespace

void DestroyTracker::consume(const Event& event) {
  handle<topic::destroy>(
      event, [&](const CmDestroyEntered&) { on_entered(event); },
      [&](const CmDestroyTimedOut& timeout) { on_kernel_timeout(event, timeout); },
      [&](const CmDestroyReturned&) { on_returned(event); },
      [&](const CmDestroyWaits& waits) { on_still_waiting(event, waits); },
      [&](const CmDestroysListed&) {
        std::vector<std::uint32_t> returned;
        for (const auto& [tid, wait] : waits_) {
          if (wait.doubted) returned.push_back(tid);
        }
        for (const std::uint32_t tid : returned) forget_thread(tid, event.time);
      },
      [&](const LoggedTimeout& timeout) { log_timeout(timeout); },
      [&](const LoggedSuppression& suppressed) {
        if (ledger_.authority().kprobe_counts_timeouts(event.time) || log_spins_ || suppressed.lines <= 0) return;
        stuck_.count_unseen(static_cast<std::uint64_t>(suppressed.lines));
      },
      [&](const LoggedHungTask& task) { hung_task(event, task); });
}

void DestroyTracker::forget_thread(std::uint32_t tid, Nanos when) {
  const auto wait = waits_.find(tid);
  if (wait == waits_.end()) return;
  if (wait->second.counted > 0) stuck_.end(thread_key(tid), when);
  if (wait->second.entered && !wait->second.doubted) --timed_;
  waits_.erase(wait);
}

void DestroyTracker::kernel_destroy_began(std::uint32_t tid, std::uint64_t serial, Subject subject,
                                          std::optional<CmState> state) {
  forget_thread(tid, ledger_.time());
  if (waits_.size() >= kMaxDestroyers) return ledger_.anomaly(Anomaly::destroy_untracked);
  waits_[tid] = {.subject = std::move(subject),
                 .serial = serial,
                 .since = ledger_.time(),
                 .prior_state = state,
                 .last_call = ledger_.time()};
}

DestroyTracker::Wait* DestroyTracker::wait_of(const Event& event, Nanos since_if_new) {
  if (const auto known = waits_.find(event.tid); known != waits_.end()) return &known->second;
  kernel_destroy_began(event.tid, 0, {});
  const auto added = waits_.find(event.tid);
  if (added == waits_.end()) return nullptr;
  added->second.since = added->second.last_call = since_if_new;
  added->second.since_known = event.is<CmDestroyEntered>();
  return &added->second;
}

Nanos DestroyTracker::next_timeout(const Wait& wait) {
  const auto periods = [](std::uint64_t count) { return static_cast<Nanos>(count) * kDestroyTimeoutPeriod; };
  if (!is_ten_seconds(wait.period)) return wait.since + periods(wait.counted + 1) + kTimerSlack;
  return wait.last_call + periods(wait.counted - std::min(wait.counted, wait.by_calls)) + kLongestTenSeconds;
}

void DestroyTracker::enter(const Event& event, Wait& wait) {
  if (!wait.entered || wait.doubted) ++timed_;
  wait.entered = true;
  wait.doubted = false;
  if (!event.process.empty()) wait.thread = printable(event.process);
  next_due_ = std::min(next_due_, next_timeout(wait));
}

void DestroyTracker::on_entered(const Event& event) {
  // What the thread destroyed a while ago had no CM id, and this one has no rdma_cm id.
  const auto earlier = waits_.find(event.tid);
  if (earlier != waits_.end() && (earlier->second.entered || event.time - earlier->second.since > 5 * kSecond))
    forget_thread(event.tid, event.time);
  if (Wait* wait = wait_of(event, event.time)) enter(event, *wait);
}

// A period that ended within the timer's slack is still due.
void DestroyTracker::on_returned(const Event& event) {
  if (const auto known = waits_.find(event.tid); known != waits_.end()) {
    Wait& wait = known->second;
    if (wait.counted > 0 && wait.since_known && !is_ten_seconds(wait.period))
      count_up_to(event.tid, wait, static_cast<std::uint64_t>((event.time - wait.since) / kDestroyTimeoutPeriod));
  }
  forget_thread(event.tid, event.time);
}

void DestroyTracker::on_still_waiting(const Event& event, const CmDestroyWaits& waits) {
  Wait* wait = wait_of(event, event.time);
  if (wait == nullptr) return;
  enter(event, *wait);
  if (!waits.stack.empty()) wait->stack = printable_lines(waits.stack);
  if (StuckDestroys::Stuck* stuck = stuck_.find(thread_key(event.tid))) stuck->stack = wait->stack;
}

void DestroyTracker::on_kernel_timeout(const Event& event, const CmDestroyTimedOut& timeout) {
  const auto earlier = waits_.find(event.tid);
  if (earlier != waits_.end() && earlier->second.object != 0 && earlier->second.object != timeout.object)
    forget_thread(event.tid, event.time);
  Wait* wait = wait_of(event, event.time - kDestroyTimeoutPeriod);
  if (wait == nullptr) return;
  const bool measures = wait->since_known || wait->object != 0 || wait->by_calls > 0;
  wait->object = timeout.object;
  if (timeout.prior_state) wait->prior_state = timeout.prior_state;
  if (!timeout.stack.empty()) wait->stack = printable_lines(timeout.stack);
  const Nanos gap = event.time - wait->last_call;
  if (gap >= kShortestPeriod || !measures) {
    wait->last_call = event.time;
    if (measures && !is_ten_seconds(wait->period)) wait->period = gap;
    const auto periods = [](Nanos span) {
      return static_cast<std::uint64_t>(std::max<Nanos>(span / kDestroyTimeoutPeriod, 1));
    };
    wait->by_calls = is_ten_seconds(wait->period) ? wait->by_calls + periods(gap) : periods(event.time - wait->since);
  }
  enter(event, *wait);
  count_up_to(event.tid, *wait, wait->by_calls);
  if (StuckDestroys::Stuck* stuck = stuck_.find(thread_key(event.tid))) {
    stuck->last_sign = event.time;
    stuck->prior_state = name(wait->prior_state);
    stuck->stack = wait->stack;
  }
}

void DestroyTracker::count_up_to(std::uint32_t tid, Wait& wait, std::uint64_t total) {
  if (total <= wait.counted) return;
  StuckDestroys::Stuck& stuck = stuck_.at(thread_key(tid), wait.subject, wait.since, wait.serial);
  stuck.tid = tid;
  stuck.prior_state = name(wait.prior_state);
  stuck.stack = wait.stack;
  // The destroying thread may be a kworker, so it is named as evidence and never as the owner.
  stuck_.timed_out(
      stuck,
      {.count = total - std::exchange(wait.counted, total),
       .evidence = wait.thread.empty() ? "" : "; thread " + wait.thread + "[" + std::to_string(tid) + "] waits"});
}

void DestroyTracker::count_due(Nanos now) {
  if (now < next_due_) return;
  next_due_ = kLatestTime;
  // Without its return, a destroy that has ended looks like one that hangs.
  if (!ledger_.authority().now(Source::kprobe, ability::kDestroyReturn)) return;
  for (auto& [tid, wait] : waits_) {
    if (!wait.entered || wait.doubted) continue;
    if (const Nanos due = next_timeout(wait); due <= now) {
      count_up_to(tid, wait, wait.counted + 1 + static_cast<std::uint64_t>((now - due) / kDestroyTimeoutPeriod));
    }
    next_due_ = std::min(next_due_, next_timeout(wait));
  }
}

void DestroyTracker::distrust() {
  for (auto& [tid, wait] : waits_) wait.doubted = true;
  timed_ = 0;
}

void DestroyTracker::probe_stopped() {
  distrust();
  for (auto& [tid, wait] : waits_) wait.object = 0;
}

// Nothing marks the end of a hang in the log, so an id is followed by its lines, across any period.
void DestroyTracker::log_timeout(const LoggedTimeout& timeout) {
  const Nanos now = ledger_.time();
  if (ledger_.authority().kprobe_counts_timeouts(now)) return;
  if (!timeout.prior_state) log_period_ = kDestroyTimeoutPeriod;  // the first wording is older than the other periods
  if (timeout.prior_state != CmState::listen || is_ten_seconds(log_period_)) {
    log_spins_ = false;
    return count_logged(timeout.object, timeout.prior_state);
  }
  // Where a listener's period is zero, a destroy of a millisecond prints a burst of lines.
  count_lone_listeners(listeners_.size() < kMaxLoggedListeners ? now - kSecond : kLatestTime);
  const auto [at, first] = listeners_.try_emplace(timeout.object, LoggedListener{now, now});
  if (first) return;
  LoggedListener& listener = at->second;
  log_spins_ = log_spins_ || now - listener.last_line < kSecond;
  listener.last_line = now;
  listener.alone = false;
  if (now - listener.counted_until < kShortestPeriod) return;
  listener.counted_until = now;
  count_logged(timeout.object, timeout.prior_state);
}

void DestroyTracker::count_lone_listeners(Nanos before) {
  sweep(listeners_, [&](auto& item) {
    LoggedListener& listener = item.second;
    if (listener.alone && listener.last_line < before) {
      listener.alone = false;
      count_logged(item.first, CmState::listen);
    }
    return before == kLatestTime || std::abs(before - listener.last_line) > kLongestTenSeconds;
  });
}

void DestroyTracker::count_logged(std::uint64_t object, std::optional<CmState> prior_state) {
  const Nanos now = ledger_.time();
  const Key key{Seen::in_log, object, 0, 0};
  if (StuckDestroys::Stuck* known = stuck_.find(key); known != nullptr && prior_state != CmState::listen) {
    const Nanos gap = now - known->last_sign;
    if (gap >= kShortestPeriod && (log_period_ == 0 || gap < log_period_)) log_period_ = gap;
    if (known->timeouts == 1 && !is_ten_seconds(log_period_) && gap >= kShortestPeriod)
      known->since = known->last_sign - gap;
  }
  StuckDestroys::Stuck& stuck = stuck_.at(key, {}, now - kDestroyTimeoutPeriod, 0);
  stuck.prior_state = name(prior_state);
  stuck_.timed_out(stuck, {.from_log = true,
                           .evidence = "; from the kernel log, which names no owner and gives only a lower bound"});
}

void DestroyTracker::hung_task(const Event& event, const LoggedHungTask& task) {
  Subject subject = owned_connection_of(event);
  const std::string module = printable(task.module, 64);
  if (subject.owner.process.empty()) subject.owner.process = module;
  ledger_.report(FactKind::hung_task, subject,
                 {.kind = FindingKind::hung_task,
                  .cause = module.empty() ? "unknown" : module,
                  .reason = (task.blocked > 0 ? "blocked for more than " + format_duration(task.blocked)
                                              : "waits, for an unknown time,") +
                            (module.empty() ? "" : " on behalf of " + module) + ": " + StuckDestroys::kKernelCause});
}

void DestroyTracker::application_timeout(const Event& event, const DestroyTimedOut& timeout, std::uint64_t serial,
                                         const Subject& subject) {
  const Authority& authority = ledger_.authority();
  const bool in_kernel = timeout.cause != Cause::unacked_events;
  if (in_kernel && authority.kprobe_counts_timeouts(event.time)) return;
  StuckDestroys::Stuck& stuck = stuck_.at(application_key(event), subject, event.time - timeout.waited, serial);
  stuck.tid = event.tid;
  stuck.cause = in_kernel && event.is_claim() ? Cause::claimed : timeout.cause;
  stuck.prior_state = name(timeout.prior_state);
  if (in_kernel) {
    // Where the kernel log counts, the entry is kept for `status`, which can then name the owner.
    return stuck_.timed_out(stuck, {.counts = !authority.at(Source::kmsg, event.time, ability::kTimeouts)});
  }
  stuck_.timed_out(stuck, {.evidence = std::string(name(timeout.unacked)) + " was fetched by thread " +
                                       std::to_string(timeout.fetched_by) + " and never acknowledged"});
}

void DestroyTracker::process_exited(const Event& event) {
  stuck_.end_if([&](const Key& key, const auto& /*stuck*/) {
    const bool its = key == Key{Seen::by_application, event.pid_namespace, event.pid, std::get<3>(key)};
    return its ? std::optional(event.time) : std::nullopt;
  });
}

// How long it may show no sign. None if its end will be seen.
std::optional<Nanos> DestroyTracker::patience_with(const Key& key) const {
  if (std::get<0>(key) == Seen::by_application) return patience_for(kDestroyTimeoutPeriod);
  if (std::get<0>(key) == Seen::in_log) return patience_for(log_period_);
  const auto wait = waits_.find(static_cast<std::uint32_t>(std::get<1>(key)));
  if (wait == waits_.end()) return 0;
  const Authority& authority = ledger_.authority();
  if (authority.ever(Source::kprobe) && !authority.now(Source::kprobe)) return kBlindPatience;
  if (!wait->second.doubted && authority.now(Source::kprobe, ability::kDestroyReturn)) return std::nullopt;
  return patience_for(wait->second.period);
}

void DestroyTracker::advance(bool applications) {
  const Nanos now = ledger_.time();
  if (!applications) count_lone_listeners(now - kSecond);
  stuck_.end_if([&](const Key& key, const StuckDestroys::Stuck& stuck) -> std::optional<Nanos> {
    const auto patience = patience_with(key);
    // The other view's clock may have stopped with its source. A log's time starts again at each boot.
    const bool own_view = (std::get<0>(key) == Seen::by_application) == applications;
    if (!patience || std::abs(now - stuck.last_sign) <= *patience * (own_view ? 1 : 2)) return std::nullopt;
    return stuck.last_sign;
  });
  stuck_.end_incident_if_quiet(false);
  if (applications || std::abs(now - last_expiry_) < kUnknownPatience) return;
  last_expiry_ = now;
  const bool returns_seen = ledger_.authority().now(Source::kprobe, ability::kDestroyReturn);
  std::vector<std::uint32_t> stale;
  for (const auto& [tid, wait] : waits_) {
    const bool timed = returns_seen && wait.entered && !wait.doubted;
    if (!timed && std::abs(now - wait.last_call) > kUnknownPatience && stuck_.find(thread_key(tid)) == nullptr)
      stale.push_back(tid);
  }
  for (const std::uint32_t tid : stale) forget_thread(tid, now);
}

void DestroyTracker::clear() {
  stuck_.end_if([](const Key& /*key*/, const StuckDestroys::Stuck& stuck) { return std::optional(stuck.last_sign); });
  finish();
  waits_.clear();
  timed_ = 0;
  log_period_ = 0;
}

void DestroyTracker::finish() {
  count_lone_listeners(kLatestTime);
  stuck_.end_incident_if_quiet(true);
}

}  // namespace cmwatch
