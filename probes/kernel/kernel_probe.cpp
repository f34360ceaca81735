#include "probes/kernel/kernel_probe.h"

#include "probes/common/clock.h"
#include "probes/common/files.h"
#include "probes/kernel/healthy_pairs.h"

namespace cmwatch::kernel {
namespace {

constexpr std::size_t kBacklogBytes = std::size_t{16} << 20U;
// A record gets its time just before it becomes readable, so the newest wait for stragglers on other CPUs.
constexpr Nanos kHoldBack = 20 * kMillisecond;
constexpr Nanos kTracerRetryPeriod = 10 * kSecond;
constexpr Nanos kEndOfBurst = 25 * kSecond;
constexpr int kStacksPerSecond = 64;
// A stall and a hang are silences, which the agent notices only at a tick. Both follow an event this closely.
constexpr Nanos kWatchful = 12 * kSecond;
constexpr Nanos kWatchfulTick = 250 * kMillisecond;

}  // namespace

KernelProbe::KernelProbe(UniqueFd listener, ProbeOptions options)
    : options_(std::move(options)), server_(std::move(listener), kBacklogBytes) {
  refresh();
  owners_.start();
}

void KernelProbe::run(int stop) {
  Nanos next_tick = 0;
  Nanos next_refresh = 0;
  do {
    const Nanos now = monotonic_now();
    const bool tick_due = now >= next_tick;
    const bool refresh_due = tick_due && now >= next_refresh;
    if (tracer_) tracer_->drain();
    log_.drain();
    if (refresh_due) stacks_left_ = kStacksPerSecond;
    const bool tail_due = refresh_due && std::exchange(tail_owed_, false);
    forward(now - kHoldBack);
    if (tail_due) send_log_tail(now - kHoldBack);
    if (refresh_due) qp_moves_.release(now - kHoldBack, [this](const Event& event) { server_.publish(event); });
    if (tick_due) verbs_.release(now - kHoldBack, [this](const Event& event) { server_.publish(event); });
    if (tick_due) server_.tick(now - kHoldBack);
    server_.serve();

    if (refresh_due || (tracer_ && tracer_->wants_refresh())) refresh();
    if (refresh_due) {
      removals_.check(now, hold_);
      destroys_.check(now, hold_);
      owners_.check(now, hold_);
      owners_.tell_wait_channels(options_.wait_channels);
      if (TextId::is_table_full()) {
        verbs_.keep_texts();
        TextId::forget_unused();
      }
      options_.heartbeat();
      next_refresh = now + kSecond;
    }
    if (tick_due) next_tick = next_refresh;
    if (now - last_event_ < kWatchful) next_tick = std::min(next_tick, now + kWatchfulTick);
  } while (wait(stop, next_tick));

  if (tracer_) tracer_->drain();
  forward(monotonic_now());
  server_.serve();
}

// False once it is time to stop.
bool KernelProbe::wait(int stop, Nanos deadline) {
  std::vector<pollfd> descriptors{{stop, POLLIN, 0}};
  server_.add_descriptors(descriptors);
  Nanos timeout = std::max<Nanos>(deadline - monotonic_now(), 0);
  if (merger_.empty() && !(tracer_ && tracer_->wants_refresh())) {
    descriptors.push_back({log_.fd(), POLLIN, 0});
    if (tracer_) tracer_->add_descriptors(descriptors);
  } else {
    // While events flow, reading in batches spares the traced threads a wake-up for each.
    timeout = std::min(timeout, kHoldBack);
  }
  ::poll(descriptors.data(), descriptors.size(), static_cast<int>(timeout / kMillisecond) + 1);
  return descriptors.front().revents == 0;
}

void KernelProbe::refresh() {
  if (!tracer_ && monotonic_now() >= next_tracer_start_) {
    auto started = Tracer::start(options_.tracer, merger_);
    if (started) tracer_ = std::move(*started);
    tracer_error_ = started ? "" : is_locked_down() ? kLockedDown : started.error().message;
    next_tracer_start_ = monotonic_now() + kTracerRetryPeriod;
  }
  if (tracer_) tracer_->refresh();
  const auto down = [&](Source source) {
    return coverage_event(monotonic_now(), source, false, ability::kForbidden, tracer_error_);
  };
  const Event kprobe_coverage = tracer_ ? tracer_->signals().kprobe_coverage() : down(Source::kprobe);
  report(tracer_ ? tracer_->signals().tracepoint_coverage() : down(Source::tracefs));
  report(kprobe_coverage);
  report(log_coverage(kprobe_coverage));
}

Event KernelProbe::log_coverage(const Event& kprobe_coverage) {
  if (!log_.error().empty()) return coverage_event(monotonic_now(), Source::kmsg, false, 0, log_.error());
  const std::uint64_t generation = module_generation("ib_cm");
  if ((kprobe_coverage.as<Coverage>()->abilities & ability::kTimeouts) != 0) {
    kernel_logs_timeouts_ = true;
  } else if (cm_generation_ != generation) {
    kernel_logs_timeouts_ = path_exists("/sys/class/infiniband") && kernel_has_function("cm_destroy_id_wait_timeout");
  }
  cm_generation_ = generation;
  return coverage_event(monotonic_now(), Source::kmsg, true, kernel_logs_timeouts_ ? ability::kTimeouts : 0);
}

void KernelProbe::report(const Event& coverage) {
  const Coverage& state = *coverage.as<Coverage>();
  if (std::exchange(coverage_[state.source], state) == state) return;
  merger_.add(coverage);
  options_.coverage_changed(state);
}

void KernelProbe::forward(Nanos limit) {
  merger_.release(limit, [this](std::span<Event*> events) {
    drop_healthy_pairs(events);
    for (Event* event : events) {
      if (event != nullptr && verbs_.admit(*event) && owners_.admit(*event) && qp_moves_.admit(*event)) pass_on(*event);
    }
  });
}

void KernelProbe::pass_on(Event& event) {
  last_event_ = event.time;
  if (event.is<DeviceAdded>() || event.is<DeviceRemoved>()) log_.learn_devices();
  if (event.is<KernelQpCreated>()) event.workload = consumers_.name_of(event.destination.text(), event.time);
  removals_.observe(event);
  destroys_.observe(event);
  add_evidence(event);
  server_.publish(event);
}

// By now the hold-back has passed: the thread is waiting again, and its log line has been read.
void KernelProbe::add_evidence(Event& event) {
  auto* timeout = event.payload.as<CmDestroyTimedOut>();
  const auto* port = event.as<PortEvent>();
  const auto* sent = event.as<MadCompleted>();
  const bool troubled = timeout != nullptr || event.is<CmDestroyWaits>() || event.origin == Origin::kmsg ||
                        (port != nullptr && port->type != AsyncEvent::gid_change) ||
                        (sent != nullptr && sent->status != WcStatus::success);
  // A stall has no event, so the first post after a pause brings the log too.
  const Nanos pause = troubled ? kSecond : kEndOfBurst;
  if ((troubled || event.is<MadPosted>()) && (!last_tail_ || event.time - *last_tail_ > pause)) {
    last_tail_ = event.time;
    send_log_tail(event.time);
  }
  // So that lines within the pause are not missed.
  tail_owed_ = tail_owed_ || troubled;
  if (timeout != nullptr && !log_.has_prior_states()) timeout->prior_state.reset();
  if (timeout != nullptr && stacks_left_ > 0) {
    --stacks_left_;
    timeout->stack = kernel_stack_of(event.tid);
  }
}

void KernelProbe::send_log_tail(Nanos time) {
  std::string tail = log_.tail();
  if (tail == tail_sent_) return;
  tail_sent_ = tail;
  server_.publish({.time = time, .origin = Origin::kmsg, .payload = LogTail{tail}});
}

}  // namespace cmwatch::kernel
