#include "agent/sources/devices/device_pollers.h"

#include <algorithm>

#include "probes/common/clock.h"
#include "probes/common/signals.h"
#include "probes/events/text.h"

namespace cmwatch {
namespace {

constexpr std::size_t kMaxDevicesKnown = 1024;
constexpr Nanos kFirstPatience = 500 * kMillisecond;
// No fault waits longer than this for data to flow again.
constexpr Nanos kFailureLasts = 300 * kSecond;
constexpr std::int64_t kQpAbilities = ability::kQps | ability::kDevxQps | ability::kQpsWithoutBtf;

Event watch_event(Nanos now, std::uint32_t index, const std::string& name, TextId limit) {
  return {.time = now,
          .origin = Origin::netlink,
          .device = name,
          .payload = QpWatch{.device_index = index, .limit = limit}};
}

}  // namespace

DevicePollers::~DevicePollers() {
  for (auto& [index, device] : devices_) device.worker->stop();
}

// Its worker keeps the QPs from the first event on, and gets its thread once netlink has listed the device.
DevicePollers::Device* DevicePollers::device_at(std::uint32_t index) {
  if (devices_.size() >= kMaxDevicesKnown && !devices_.contains(index)) return nullptr;
  const auto [known, fresh] = devices_.try_emplace(index);
  if (fresh) {
    const auto failures = failures_.contains(index) ? std::optional(failures_[index]) : std::nullopt;
    known->second.worker = std::make_shared<DeviceWorker>(index, gates_->of(index), failures);
  }
  return &known->second;
}

void DevicePollers::follow_qps(const Event& event) {
  const auto tell = [&](const auto& qp, std::uint32_t remote) {
    const Device* device = device_at(qp.device_index);
    if (device == nullptr || (device->begun && !device->watched)) return;
    if (remote == 0) return device->worker->ended(qp.qp);
    device->worker->connected(qp.qp, remote, options_.max_qps);
    if (event.time - device->last_errors < kFailureLasts && !event.destination.empty() &&
        options_.has_failed(event.destination))
      device->worker->await_data(qp.qp);
  };
  if (const auto* move = event.as<QpMoved>(); move != nullptr && move->error == 0) {
    const QpSetup& setup = move->setup;
    if (const Device* device = setup.ack_timeout ? device_at(move->device_index) : nullptr)
      device->worker->uses_ack_timeout(*setup.ack_timeout);
    if (setup.devx) return;
    if (move->remote != 0 || move->to == QpState::reset) tell(*move, move->to == QpState::reset ? 0 : move->remote);
  } else if (const auto* listed = event.as<QpListed>()) {
    tell(*listed, listed->remote);
  } else if (const auto* destroyed = event.as<QpDestroyed>()) {
    tell(*destroyed, 0);
  }
}

void DevicePollers::notice_disturbance(const Event& event) {
  const auto* logged = event.as<LoggedSign>();
  const bool of_driver =
      logged != nullptr && logged->sign >= Sign::firmware_failed && logged->sign <= Sign::device_removed;
  if (!of_driver && !event.is<PortEvent>() && !event.is<DeviceRemoved>() && !event.is<DeviceMoving>()) return;
  if (disturbed_.size() >= kMaxDevicesKnown) disturbed_ = {{"", event.time}};
  disturbed_[event.device] = event.time;
  for (auto& [index, device] : devices_) {
    if (event.device.empty() || event.device == device.name) device.worker->disturbed(event.time);
  }
}

void DevicePollers::reschedule(const std::string& name, bool is_wanted, bool forgets_links) {
  for (auto& item : devices_) {
    const Device& device = item.second;
    if (!name.empty() && name != device.name) continue;
    device.worker->reschedule([&](PortSchedule& ports) {
      ports.is_seen = seen_.contains(device.name);
      ports.is_virtual = is_virtual(device);
      ports.hears_events = hears_port_events_;
      ports.is_wanted = ports.is_wanted || is_wanted;
      ports.forgets_links = ports.forgets_links || forgets_links;
    });
  }
}

void DevicePollers::notice_ports(const Event& event) {
  if (const auto* seen = event.as<DeviceSeen>()) {
    seen_.erase(event.device);
    if (seen->present) seen_[event.device] = seen->is_virtual;
    reschedule(event.device, true);
  } else if (const auto* coverage = event.as<Coverage>()) {
    if (coverage->source == Source::kprobe)
      hears_port_events_ = coverage->up && (coverage->abilities & ability::kPortEvents) != 0;
    if (coverage->source != Source::netlink) reschedule("", true);
  } else if (const auto* sent = event.as<MadCompleted>();
             event.is<Loss>() || (!hears_port_events_ && sent != nullptr && sent->status != WcStatus::success)) {
    reschedule("", true);
  } else if (const auto* change = event.as<PortEvent>();
             event.is<DeviceAdded>() || (change != nullptr && change->type != AsyncEvent::gid_change)) {
    reschedule(event.device, true);
  } else if (const auto* known = event.as<PortKnown>(); known != nullptr && !known->is_needed) {
    reschedule(event.device, false, true);  // the history of a port has changed, so its rate is weighed afresh
  }
}

// Called from inside poll(), among other places, so it removes no device.
void DevicePollers::notice(const Event& event) {
  if (event.origin == Origin::tracefs || event.origin == Origin::kprobe) kernel_time_ = event.time;
  follow_qps(event);
  notice_disturbance(event);
  notice_ports(event);
  if (const auto* listed = event.as<DeviceListed>()) {
    Device* device = device_at(listed->index);
    if (device == nullptr) return;
    device->present = true;
    if (std::exchange(device->name, event.device) == event.device) return;
    device->worker->renamed(event.device);
    reschedule(event.device, true);
    name_worker(*device);
  } else if (event.is<InventoryBegan>()) {  // a whole inventory comes between two polls
    for (auto& [index, device] : devices_) device.present = false;
  } else if (const auto* loss = event.as<Loss>()) {
    inventory_due_ |= abilities_ != 0 && (loss->source == Source::tracefs || loss->source == Source::kprobe);
  } else if (const auto* coverage = event.as<Coverage>(); coverage != nullptr && coverage->source == Source::kprobe) {
    const std::int64_t abilities = coverage->up ? coverage->abilities & kQpAbilities : 0;
    inventory_due_ |= std::exchange(abilities_, abilities) != abilities;
  }
}

void DevicePollers::poll(Nanos now, const EventSink& sink) {
  const bool inventory_due = std::exchange(inventory_due_, false);
  for (auto at = devices_.begin(); at != devices_.end();) {
    auto& [index, device] = *at;
    if (device.watched) device.worker->heard_kprobes_until(kernel_time_);
    if (device.watched && inventory_due) device.worker->kprobes_changed(abilities_);
    if (device.has_thread) collect(index, device, now, sink);
    if (device.present) {
      ++at;
      continue;
    }
    device.worker->stop();
    gates_->forget(index);
    if (device.watched) failures_.erase(index);
    at = devices_.erase(at);
  }
  std::vector<std::uint32_t> begun;
  for (const bool virtual_ones : {false, true}) {
    for (auto& [index, device] : devices_) {
      if (device.begun || device.name.empty() || is_virtual(device) != virtual_ones) continue;
      begin(index, device, now, sink);
      if (device.has_thread) begun.push_back(index);
    }
  }
  // So that the agent knows its ports by the time that it says it is ready.
  const Nanos deadline = monotonic_now() + kFirstPatience;
  for (const std::uint32_t index : begun) {
    devices_.at(index).worker->await_first_listing(deadline);
    collect(index, devices_.at(index), now, sink);
  }
  if (now - ports_polled_ >= kSecond / 4) poll_ports(now, sink);
}

// The devices past the limit, which are mostly virtual functions, share one thread.
void DevicePollers::poll_ports(Nanos now, const EventSink& sink) {
  ports_polled_ = now;
  bool hang = false;
  std::vector<std::shared_ptr<DeviceWorker>> due;
  for (auto& [index, device] : devices_) {
    if (!device.begun) continue;
    const Nanos time = device.worker->ports_due();
    hang = hang || now - time > DeviceWorker::kHang;
    if (device.has_thread) continue;
    collect(index, device, now, sink);
    if (time <= now) due.push_back(device.worker);
  }
  if (std::exchange(ports_hang_, hang) != hang)
    sink(coverage_event(now, Source::netlink, !hang, 0,
                        hang ? "a port's query hangs in the kernel; suspect a device's firmware" : ""));
  if (due.empty() || sharing_.use_count() > 1) return;
  start_background_thread("cmwatch-ports", [due = std::move(due), running = sharing_] {
    for (const auto& worker : due) worker->read_ports();
  });
}

void DevicePollers::finish(const EventSink& sink) {
  for (auto& [index, device] : devices_) {
    if (device.has_thread) collect(index, device, monotonic_now(), sink);
  }
}

void DevicePollers::name_worker(const Device& device) {
  const std::lock_guard lock(names_mutex_);
  std::erase_if(named_workers_, [](const auto& named) { return named.second.expired(); });
  if (device.watched) named_workers_[printable(device.name)] = device.worker;
}

std::shared_ptr<DeviceWorker> DevicePollers::worker_of(const std::string& device) const {
  const std::lock_guard lock(names_mutex_);
  const auto named = named_workers_.find(device);
  return named != named_workers_.end() ? named->second.lock() : nullptr;
}

std::string DevicePollers::label_of(const Device& device) {
  std::string label = printable(device.name, 64);
  if (labels_.size() < 2 * options_.max_devices) labels_.insert(label);
  return labels_.contains(label) ? label : "other";
}

void DevicePollers::begin(std::uint32_t index, Device& device, Nanos now, const EventSink& sink) {
  device.begun = true;
  // Virtual functions never keep out a physical one, even one that comes after them.
  const auto threads = std::ranges::count_if(devices_, [&](const auto& other) {
    return other.second.has_thread && (is_virtual(device) || !is_virtual(other.second));
  });
  device.worker->kprobes_changed(abilities_);
  for (const auto& [name, time] : disturbed_) {
    if (name.empty() || name == device.name) device.worker->disturbed(time);
  }
  const bool has_room = static_cast<std::size_t>(threads) < options_.max_devices;
  device.has_thread =
      has_room && start_background_thread("cmwatch-device", [worker = device.worker] { worker->run(); });
  device.watched = device.has_thread && gates_->of(index);
  if (device.watched) return name_worker(device);
  sink(watch_event(now, index, device.name,
                   !gates_->of(index) ? "the configuration allows no queries"
                   : has_room         ? "the agent may start no more threads"
                                      : "the host has more devices than limits.devices"));
}

void DevicePollers::collect(std::uint32_t index, Device& device, Nanos now, const EventSink& sink) {
  if (device.watch) keep_texts(*device.watch);
  const bool hangs = device.watched && device.worker->hangs(now);
  if (std::exchange(device.hanging, hangs) != hangs) {
    Event event = watch_event(now, index, device.name, "a query hangs in the kernel; suspect its firmware");
    if (!hangs && device.watch) event.payload = device.watch->payload;
    sink(event);
  }
  DeviceWorker::Mail mail = device.worker->take_mail();
  // Traffic is news only after another device's errors, so a healthy host records none.
  if (device.errors_elsewhere && mail.heard_peers_since >= *device.errors_elsewhere) {
    device.errors_elsewhere.reset();
    sink({.time = now, .origin = Origin::netlink, .payload = TrafficSeen{index}});
  }
  for (Event& event : mail.events) {
    if (event.is<QpWatch>()) {
      event.device = device.name;
      device.watch = event;
    }
    sink(event);
    if (!event.is<QpErrorsCounted>()) continue;
    device.last_errors = event.time;
    for (auto& [other_index, other] : devices_) {
      if (other_index != index && !other.errors_elsewhere) other.errors_elsewhere = event.time;
    }
  }
  if (mail.failures) {
    failures_[index] = *mail.failures;
    save_checkpoint(disk_, options_.run_directory, failures_);
  }
  if (!device.watched) return;
  const QueryGate::Counts spent = gates_->of(index)->take_spent();
  for (const Query query : all<Query>()) {
    const std::size_t count = spent[number(query)];
    if (count > 0) options_.spent(label_of(device), query, static_cast<double>(count));
  }
  for (const Delay why : all<Delay>()) {
    const Nanos duration = mail.held_back[number(why)];
    if (duration > 0) options_.held_back(label_of(device), why, to_seconds(duration));
  }
}

}  // namespace cmwatch
