#include "probes/engine/core.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>

#include <algorithm>
#include <climits>

#include "probes/common/clock.h"
#include "probes/engine/link.h"
#include "probes/engine/system.h"
#include "probes/events/status.h"
#include "probes/runtime/watchdog.h"

namespace cmwatch::engine {
namespace {

// Read from one descriptor in one poll, so that a flood on it starves nothing else.
constexpr int kBatch = 64;
// A device with no id on it is removed without any event.
constexpr Nanos kDeviceCheckPeriod = kSecond;

UniqueFd require_fd(int fd) {
  if (fd < 0) throw_errno("cannot create the engine's descriptors");
  return UniqueFd(fd);
}

rdma_event_channel* open_channel() {
  rdma_event_channel* channel = rdma_create_event_channel();
  if (channel == nullptr && (errno == ENODEV || errno == ENOENT)) {
    throw_errno("no RDMA device (check `rdma link`, and that rdma_ucm is loaded)");
  }
  return require(channel, "cannot open the RDMA connection manager");
}

}  // namespace

Core::Core(EngineOptions options)
    : options_(std::move(options)),
      channel_(open_channel()),
      epoll_(require_fd(epoll_create1(EPOLL_CLOEXEC))),
      wakeup_(require_fd(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK))),
      timer_(require_fd(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK))),
      devices_(epoll_.get()),
      reaper_(options_.max_destroy_threads),
      next_device_check_(monotonic_now() + kDeviceCheckPeriod) {
  make_non_blocking(channel_->fd);
  for (const int fd : {channel_->fd, wakeup_.get(), timer_.get()}) watch_readable(epoll_.get(), fd);
  arm_timer();
}

std::vector<Event> Core::poll(std::chrono::milliseconds timeout) {
  std::array<epoll_event, 16> ready{};
  const auto wait = static_cast<int>(std::clamp<std::int64_t>(timeout.count(), 0, INT_MAX));
  const int count = epoll_wait(epoll_.get(), ready.data(), ready.size(), wait);
  const auto is_ready = [&](int fd) {
    return std::any_of(ready.begin(), ready.begin() + std::max(count, 0),
                       [fd](const epoll_event& event) { return event.data.fd == fd; });
  };
  // Answers first: one that waited for us must not lose to its deadline.
  const bool caught_up = !is_ready(channel_->fd) || read_cm_events();
  for (const auto& device : devices_.all()) {
    if (is_ready(device->completions()->fd)) read_completions(*device);
    if (is_ready(device->context()->async_fd) && !read_async_events(*device)) retire(device);
  }
  const bool put_off_too_long = monotonic_now() > next_device_check_ + kDeviceCheckPeriod;
  if (is_ready(timer_.get()) && (caught_up || put_off_too_long)) run_deadlines();
  return take_events();
}

// True if none is left.
bool Core::read_cm_events() {
  for (int i = 0; i < kBatch; ++i) {
    rdma_cm_event* fetched = nullptr;
    if (rdma_get_cm_event(channel(), &fetched) != 0) return true;
    const Handle<rdma_cm_event, rdma_ack_cm_event> event(fetched);
    const bool request = event->event == RDMA_CM_EVENT_CONNECT_REQUEST;
    if (const auto endpoint = find(serial_of((request ? event->listen_id : event->id)->context))) {
      endpoint->on_cm_event(*event);
    } else if (request) {
      Link::adopt(shared_from_this(), *event)->close();
    }
  }
  return false;
}

void Core::read_completions(const Device& device) {
  ibv_cq* queue = nullptr;
  void* context = nullptr;
  for (int i = 0; i < kBatch && ibv_get_cq_event(device.completions(), &queue, &context) == 0; ++i) {
    ibv_ack_cq_events(queue, 1);
    if (const auto link = find_link(serial_of(context))) link->on_completions();
  }
}

// False once the driver has cut the context off.
bool Core::read_async_events(const Device& device) {
  for (int i = 0; i < kBatch; ++i) {
    ibv_async_event event{};
    if (ibv_get_async_event(device.context(), &event) != 0) return errno == EAGAIN || errno == EINTR;
    const Handle<ibv_async_event, ibv_ack_async_event> acknowledge(&event);
    const auto type = to_enum<AsyncEvent>(event.event_type);
    if (!type) continue;
    const bool of_qp = is_qp_event(*type);
    if (of_qp || *type == AsyncEvent::cq_err) {
      const auto link = find_link(serial_of(of_qp ? event.element.qp->qp_context : event.element.cq->cq_context));
      runtime::trace_async_event(link ? link->label() : runtime::new_label(Origin::engine), device.context(), event);
      if (link) link->on_async_event(*type);
    } else {
      runtime::trace_async_event(runtime::new_label(Origin::engine), device.context(), event);
      deliver({.type = EventType::port_event,
               .status = event.event_type,
               .reason = std::string(name(*type)),
               .data = device.context()->device->name});
    }
  }
  return true;
}

void Core::run_deadlines() {
  const Nanos now = monotonic_now();
  std::vector<std::uint64_t> due;
  bool check_devices = false;
  {
    const std::lock_guard lock(deadlines_mutex_);
    while (!deadlines_.empty() && deadlines_.begin()->first <= now) {
      due.push_back(deadlines_.extract(deadlines_.begin()).value().second);
    }
    check_devices = next_device_check_ <= now;
    if (check_devices) next_device_check_ = now + kDeviceCheckPeriod;
    arm_timer();
  }
  for (const std::uint64_t serial : due) {
    if (const auto link = find_link(serial)) link->on_deadline(now);
  }
  if (!check_devices) return;
  for (const auto& device : devices_.all()) {
    if (!device->present()) retire(device);
  }
}

// Setting the timer also clears its readiness.
void Core::arm_timer() {
  const Nanos at = deadlines_.empty() ? next_device_check_ : std::min(next_device_check_, deadlines_.begin()->first);
  const itimerspec setting{.it_interval = {}, .it_value = {.tv_sec = at / kSecond, .tv_nsec = at % kSecond}};
  timerfd_settime(timer_.get(), TFD_TIMER_ABSTIME, &setting, nullptr);
}

void Core::move_deadline(std::uint64_t serial, Nanos from, Nanos to) {
  const std::lock_guard lock(deadlines_mutex_);
  deadlines_.erase({from, serial});
  if (to != 0 && deadlines_.emplace(to, serial).first == deadlines_.begin()) arm_timer();
}

void Core::retire(const std::shared_ptr<Device>& device) {
  devices_.remove(device);
  for (const auto& endpoint : endpoints()) endpoint->on_device_lost(*device);
  device->release_cm_context();
}

void Core::destroy_later(rdma_cm_id* id, std::shared_ptr<QueuePair> queue_pair, const runtime::IdTrace& trace) {
  runtime::WatchedDestroy watched{.label = trace.label(), .state = trace.state()};
  if (options_.on_destroy_timeout) {
    watched.on_timeout = [callback = options_.on_destroy_timeout, label = trace.label(),
                          state = trace.state()](Nanos waited) {
      callback({label.source.data(), label.destination.data(), label.device.data(), std::string(name(state)),
                Duration(waited)});
    };
  }
  reaper_.submit([id, queue_pair = std::move(queue_pair), watched = std::move(watched)]() mutable {
    const runtime::EngineScope scope;
    queue_pair.reset();
    const runtime::DestroyWatch watch(watched);
    const runtime::CallTimer timer(Call::destroy_id);
    const int error = rdma_destroy_id(id) == 0 ? 0 : errno;
    runtime::emit(watched.label, timer.stop(error));
  });
}

void Core::shut_down() {
  for (const auto& endpoint : endpoints()) endpoint->close();
  take_events();
  reaper_.finish();
  for (const auto& device : devices_.all()) {
    devices_.remove(device);
    if (!device->present()) device->release_cm_context();
  }
}

void Core::add(std::shared_ptr<Endpoint> endpoint) {
  const std::lock_guard lock(endpoints_mutex_);
  const std::uint64_t serial = endpoint->serial();
  endpoints_.emplace(serial, std::move(endpoint));
}

void Core::forget(std::uint64_t serial) {
  const std::lock_guard lock(endpoints_mutex_);
  endpoints_.erase(serial);
}

std::shared_ptr<Endpoint> Core::find(std::uint64_t serial) const {
  const std::shared_lock lock(endpoints_mutex_);
  const auto found = endpoints_.find(serial);
  return found == endpoints_.end() ? nullptr : found->second;
}

std::shared_ptr<Link> Core::find_link(std::uint64_t serial) const {
  return std::dynamic_pointer_cast<Link>(find(serial));
}

std::vector<std::shared_ptr<Endpoint>> Core::endpoints() const {
  const std::shared_lock lock(endpoints_mutex_);
  std::vector<std::shared_ptr<Endpoint>> all;
  all.reserve(endpoints_.size());
  for (const auto& [serial, endpoint] : endpoints_) all.push_back(endpoint);
  return all;
}

void Core::deliver(Event event) {
  const std::lock_guard lock(events_mutex_);
  if (events_.empty()) eventfd_write(wakeup_.get(), 1);
  events_.push_back(std::move(event));
}

std::vector<Event> Core::take_events() {
  const std::lock_guard lock(events_mutex_);
  eventfd_t signals = 0;
  if (!events_.empty()) eventfd_read(wakeup_.get(), &signals);
  return std::exchange(events_, {});
}

}  // namespace cmwatch::engine
