#include "agent/sources/devices/inventory_worker.h"

#include "probes/common/clock.h"
#include "probes/common/signals.h"

namespace cmwatch {

void InventoryWorker::start(bool force, Nanos patience) {
  std::promise<std::deque<Event>> promise;
  auto result = promise.get_future();
  auto job = [promise = std::move(promise), dump = dump_, force]() mutable {
    std::deque<Event> events;
    (*dump)([&](const Event& event) { events.push_back(event); }, force);
    promise.set_value(std::move(events));
  };
  if (!start_background_thread("cmwatch-netlink", std::move(job))) return;
  started_ = monotonic_now();
  result.wait_for(std::chrono::nanoseconds(patience));
  result_ = std::move(result);
}

void InventoryWorker::collect(Nanos now, const EventSink& sink) {
  constexpr Nanos kTooLong = 15 * kSecond;
  if (!busy()) return;
  if (result_.wait_for(std::chrono::seconds(0)) != std::future_status::ready) {
    if (now - started_ > kTooLong && !std::exchange(reported_down_, true)) {
      sink(coverage_event(now, Source::netlink, false, 0, "a dump hangs in the kernel; suspect a device's firmware"));
    }
    return;
  }
  if (std::exchange(reported_down_, false)) sink(coverage_event(now, Source::netlink, true));
  for (auto events = result_.get(); !events.empty(); events.pop_front()) sink(events.front());
}

}  // namespace cmwatch
