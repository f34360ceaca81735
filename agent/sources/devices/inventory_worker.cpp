#include "agent/sources/devices/inventory_worker.h"

#include <deque>
#include <future>

#include "probes/common/clock.h"
#include "probes/common/signals.h"

namespace cmwatch {

struct InventoryWorker::Job {
  std::promise<std::deque<Event>> promise;
  std::future<std::deque<Event>> events = promise.get_future();
};

InventoryWorker::InventoryWorker(Dump dump) : dump_(std::make_shared<Dump>(std::move(dump))) {}

void InventoryWorker::start(bool force, Nanos patience) {
  auto job = std::make_shared<Job>();
  const bool started = start_background_thread("cmwatch-netlink", [job, dump = dump_, force] {
    std::deque<Event> events;
    (*dump)([&](const Event& event) { events.push_back(event); }, force);
    job->promise.set_value(std::move(events));
  });
  if (!started) return;
  started_ = monotonic_now();
  job->events.wait_for(std::chrono::nanoseconds(patience));
  job_ = std::move(job);
}

void InventoryWorker::collect(Nanos now, const EventSink& sink) {
  constexpr Nanos kTooLong = 15 * kSecond;
  if (!job_) return;
  if (job_->events.wait_for(std::chrono::seconds(0)) != std::future_status::ready) {
    if (now - started_ > kTooLong && !std::exchange(reported_down_, true)) {
      sink(coverage_event(now, Source::netlink, false, 0, "a dump hangs in the kernel; suspect a device's firmware"));
    }
    return;
  }
  if (std::exchange(reported_down_, false)) sink(coverage_event(now, Source::netlink, true));
  for (auto events = std::exchange(job_, nullptr)->events.get(); !events.empty(); events.pop_front())
    sink(events.front());
}

}  // namespace cmwatch
