#include "agent/sources/qps/qp_source.h"

#include <algorithm>

#include "probes/common/clock.h"
#include "probes/common/signals.h"
#include "probes/events/text.h"

namespace cmwatch {
namespace {

constexpr std::size_t kMaxDevicesKnown = 1024;
constexpr std::int64_t kQpAbilities = ability::kQps | ability::kDevxQps | ability::kQpsWithoutBtf;

Event watch_event(Nanos now, std::uint32_t index, const std::string& name, TextId limit) {
  return {.time = now,
          .origin = Origin::netlink,
          .device = name,
          .payload = QpWatch{.device_index = index, .limit = limit}};
}

}  // namespace

QpSource::~QpSource() {
  for (auto& [index, device] : devices_) {
    if (device.worker) device.worker->stop();
  }
}

// Its worker keeps the QPs from the first event on, and gets its thread once netlink has listed the device.
QpSource::Device* QpSource::device_at(std::uint32_t index) {
  if (devices_.size() >= kMaxDevicesKnown && !devices_.contains(index)) return nullptr;
  const auto [known, fresh] = devices_.try_emplace(index);
  if (auto gate = fresh ? gates_->of(index) : nullptr) {
    const auto failures = failures_.contains(index) ? std::optional(failures_[index]) : std::nullopt;
    known->second.worker = std::make_shared<DeviceWorker>(index, std::move(gate), failures);
  }
  return &known->second;
}

void QpSource::follow_qps(const Event& event) {
  const auto tell = [&](const auto& qp, std::uint32_t remote) {
    const Device* device = device_at(qp.device_index);
    if (device == nullptr || !device->worker) return;
    remote != 0 ? device->worker->connected(qp.qp, remote, options_.max_qps) : device->worker->ended(qp.qp);
  };
  if (const auto* move = event.as<QpMoved>(); move != nullptr && move->error == 0) {
    const QpSetup& setup = move->setup;
    if (const Device* device = setup.ack_timeout ? device_at(move->device_index) : nullptr;
        device != nullptr && device->worker)
      device->worker->uses_ack_timeout(*setup.ack_timeout);
    if (setup.devx) return;
    if (move->remote != 0 || move->to == QpState::reset) tell(*move, move->to == QpState::reset ? 0 : move->remote);
  } else if (const auto* listed = event.as<QpListed>()) {
    tell(*listed, listed->remote);
  } else if (const auto* destroyed = event.as<QpDestroyed>()) {
    tell(*destroyed, 0);
  }
}

void QpSource::notice_disturbance(const Event& event) {
  const auto* logged = event.as<LoggedSign>();
  const bool of_driver =
      logged != nullptr && logged->sign >= Sign::firmware_failed && logged->sign <= Sign::device_removed;
  if (!of_driver && !event.is<PortEvent>() && !event.is<DeviceRemoved>() && !event.is<DeviceMoving>()) return;
  if (disturbed_.size() >= kMaxDevicesKnown) disturbed_ = {{"", event.time}};
  disturbed_[event.device] = event.time;
  for (auto& [index, device] : devices_) {
    if (device.worker && (event.device.empty() || event.device == device.name)) device.worker->disturbed(event.time);
  }
}

// Called from inside poll(), among other places, so it removes no device.
void QpSource::notice(const Event& event) {
  if (event.origin == Origin::tracefs || event.origin == Origin::kprobe) kernel_time_ = event.time;
  follow_qps(event);
  notice_disturbance(event);
  if (const auto* listed = event.as<DeviceListed>()) {
    Device* device = device_at(listed->index);
    if (device == nullptr) return;
    device->name = event.device;
    device->present = true;
    if (device->worker) device->worker->renamed(event.device);
    const std::lock_guard lock(names_mutex_);
    std::erase_if(named_workers_, [](const auto& named) { return named.second.expired(); });
    named_workers_[printable(event.device)] = device->worker;
  } else if (const auto* seen = event.as<DeviceSeen>()) {
    virtual_devices_.erase(event.device);
    if (seen->present && seen->is_virtual) virtual_devices_.insert(event.device);
  } else if (event.is<InventoryBegan>()) {  // a whole inventory comes between two polls
    for (auto& [index, device] : devices_) device.present = false;
  } else if (const auto* loss = event.as<Loss>()) {
    inventory_due_ |= abilities_ != 0 && (loss->source == Source::tracefs || loss->source == Source::kprobe);
  } else if (const auto* coverage = event.as<Coverage>(); coverage != nullptr && coverage->source == Source::kprobe) {
    const std::int64_t abilities = coverage->up ? coverage->abilities & kQpAbilities : 0;
    inventory_due_ |= std::exchange(abilities_, abilities) != abilities;
  }
}

void QpSource::poll(Nanos now, const EventSink& sink) {
  const bool inventory_due = std::exchange(inventory_due_, false);
  for (auto at = devices_.begin(); at != devices_.end();) {
    auto& [index, device] = *at;
    if (device.watched) device.worker->heard_kprobes_until(kernel_time_);
    if (device.watched && inventory_due) device.worker->kprobes_changed(abilities_);
    if (device.watched) collect(index, device, now, sink);
    if (device.present) {
      ++at;
      continue;
    }
    if (device.worker) device.worker->stop();
    gates_->forget(index);
    if (device.watched) failures_.erase(index);
    at = devices_.erase(at);
  }
  for (const bool is_virtual : {false, true}) {
    for (auto& [index, device] : devices_) {
      if (device.begun || device.name.empty() || virtual_devices_.contains(device.name) != is_virtual) continue;
      device.begun = true;
      begin(index, device, now, sink);
    }
  }
}

void QpSource::finish(const EventSink& sink) {
  for (auto& [index, device] : devices_) {
    if (device.watched) collect(index, device, monotonic_now(), sink);
  }
}

std::shared_ptr<DeviceWorker> QpSource::worker_of(const std::string& device) const {
  const std::lock_guard lock(names_mutex_);
  const auto named = named_workers_.find(device);
  return named != named_workers_.end() ? named->second.lock() : nullptr;
}

std::string QpSource::label_of(const Device& device) {
  std::string label = printable(device.name, 64);
  if (labels_.size() < 2 * options_.max_devices) labels_.insert(label);
  return labels_.contains(label) ? label : "other";
}

void QpSource::begin(std::uint32_t index, Device& device, Nanos now, const EventSink& sink) {
  if (!device.worker) return sink(watch_event(now, index, device.name, "the configuration allows no queries"));
  // Virtual functions never keep out a physical one, even one that comes after them.
  const bool is_virtual = virtual_devices_.contains(device.name);
  const auto watched = std::ranges::count_if(devices_, [&](const auto& other) {
    return other.second.watched && (is_virtual || !virtual_devices_.contains(other.second.name));
  });
  if (static_cast<std::size_t>(watched) >= options_.max_devices) {
    device.worker.reset();
    return sink(watch_event(now, index, device.name, "the host has more devices than limits.devices"));
  }
  device.worker->kprobes_changed(abilities_);
  for (const auto& [name, time] : disturbed_) {
    if (name.empty() || name == device.name) device.worker->disturbed(time);
  }
  device.watched = start_background_thread("cmwatch-qps", [worker = device.worker] { worker->run(); });
  if (!device.watched) sink(watch_event(now, index, device.name, "the agent may start no more threads"));
}

void QpSource::collect(std::uint32_t index, Device& device, Nanos now, const EventSink& sink) {
  if (device.watch) keep_texts(*device.watch);
  const bool hangs = device.worker->hangs(now);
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
    for (auto& [other_index, other] : devices_) {
      if (other_index != index && !other.errors_elsewhere) other.errors_elsewhere = event.time;
    }
  }
  if (mail.failures) {
    failures_[index] = *mail.failures;
    save_checkpoint(options_.run_directory, failures_);
  }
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
