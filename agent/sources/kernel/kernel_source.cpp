#include "agent/sources/kernel/kernel_source.h"

#include "agent/sources/checkpoint.h"
#include "probes/common/clock.h"

namespace cmwatch {

KernelSource::KernelSource(const std::string& socket, std::string run_directory, DiskWorker& disk,
                           const EventSink& sink)
    : run_directory_(std::move(run_directory)), disk_(disk), saved_(load_cursor(sink)), probe_(socket, saved_) {}

ProbeCursor KernelSource::load_cursor(const EventSink& sink) {
  const auto cursor = load_probe_checkpoint(run_directory_);
  if (cursor) return *cursor;
  // The backlog may have been counted already, and an old hang must not page again.
  counted_from_ = monotonic_now();
  sink(loss_event(counted_from_, Source::tracefs, 0, cursor.error().message));
  return {};
}

void KernelSource::read(const EventSink& sink) {
  const std::lock_guard lock(mutex_);
  probe_.poll([&](const Event& event) {
    caught_up_ = caught_up_ || event.is<Tick>();
    if (event.time >= counted_from_) return sink(event);
    Event old = event;
    old.replayed = true;
    sink(old);
  });
}

void KernelSource::catch_up(const EventSink& sink) {
  read(sink);
  for (const Nanos deadline = monotonic_now() + 10 * kSecond;
       probe_.fd() >= 0 && !caught_up_ && monotonic_now() < deadline;) {
    usleep(10'000);
    read(sink);
  }
}

void KernelSource::poll(Nanos now, const EventSink& sink) {
  read(sink);
  if (now - last_save_ < 250 * kMillisecond) return;
  last_save_ = now;
  save_cursor();
}

void KernelSource::finish(const EventSink& sink) {
  read(sink);
  save_cursor();
}

void KernelSource::save_cursor() {
  const std::lock_guard lock(mutex_);
  if (probe_.cursor().sequence == saved_.sequence && probe_.cursor().instance == saved_.instance) return;
  saved_ = probe_.cursor();
  save_checkpoint(disk_, run_directory_, saved_);
}

}  // namespace cmwatch
