#include "agent/analysis/trackers/port_tracker.h"

namespace cmwatch {

PortTracker::Device* PortTracker::device_of(const Subject& subject) {
  return ledger_.device_label(subject.device) == kOtherLabel ? nullptr : &devices_[subject.device];
}

void PortTracker::consume(const Event& event) {
  handle<topic::port>(
      event, [&](const PortEvent& change) { port_event(event, change); },
      [&](const PortListed& state) { listed(event, state); },
      [&](const CmCounter& counter) {  // it outlives the agent, and shows that the port has been in use
        if (Device* device = counter.total > 0 ? device_of(connection_of(event)) : nullptr)
          device->ports[counter.port].was_up = true;
      },
      [&](const DeviceAdded&) {
        if (Device* device = device_of(connection_of(event))) device->is_new = true;
      },
      [&](const DeviceRemoved&) { forget(event); },
      [&](const DeviceSeen& seen) {
        if (!seen.present && !ledger_.authority().now(Source::tracefs)) forget(event);
      });
}

void PortTracker::forget(const Event& event) {
  const std::string device = connection_of(event).device;
  devices_.erase(device);
  diagnosis_.device_gone(device);
}

void PortTracker::port_event(const Event& event, const PortEvent& change) {
  // Every process with the device open hears of it, a second after the kernel has said so.
  if (event.from_application() && ledger_.authority().at(Source::kprobe, event.time, ability::kPortEvents)) return;
  Subject subject = event.from_application() ? owned_connection_of(event) : connection_of(event);
  if (subject.device.empty()) subject.device = ledger_.known_devices().sole_device();
  Device* device = device_of(subject);
  if (device == nullptr) return;
  const std::string told = event.from_application() ? "the device told its applications so" : "the device said so";
  if (change.type == AsyncEvent::device_fatal) {
    const Nanos before = std::exchange(device->last_fatal, event.time);
    if (!ledger_.selects(subject) || (before != 0 && event.time - before < 5 * kSecond)) return;
    ledger_.report({.kind = FindingKind::port_down,
                    .subject = subject,
                    .about = "device failed",
                    .cause = std::string(name(change.type)),
                    .reason = told});
    return;
  }
  subject.port = static_cast<std::uint8_t>(change.port);
  if (change.type == AsyncEvent::gid_change)
    return diagnosis_.note(subject.device, "a GID of the device was added or removed");
  if (change.type != AsyncEvent::port_err && change.type != AsyncEvent::port_active) return;
  Port& port = device->ports[subject.port];
  if (!port.up && !device->is_new) port.was_up = true;
  set_state(subject, port, change.type == AsyncEvent::port_active, told);
}

void PortTracker::listed(const Event& event, const PortListed& state) {
  Subject subject = connection_of(event);
  subject.port = state.port;
  Device* device = device_of(subject);
  if (device == nullptr) return;
  any_listed_ = true;
  Port& port = device->ports[state.port];
  if (event.time < port.changed) return;  // an event has overtaken it
  set_state(subject, port, state.up, "netlink shows it down");
  if (state.up && state.qp1 == Qp1::failed) {
    diagnosis_.hold(
        {{FaultCause::qp1_error}, subject, event.time, "netlink shows QP1 in state ERR, on a port that is up"},
        state.port);
  } else if (state.qp1 == Qp1::ready) {
    diagnosis_.release({FaultCause::qp1_error, subject.device, state.port}, "netlink shows QP1 ready to send");
  }
}

void PortTracker::set_state(const Subject& subject, Port& port, bool up, const std::string& how_known) {
  if (std::exchange(port.up, up) == up) return;
  port.changed = ledger_.time();
  port.was_up = port.was_up || up;
  if (up) return diagnosis_.release({FaultCause::port_down, subject.device, subject.port}, "the link is up again");
  if (!port.was_up) return;
  const std::string what = (subject.port == 0 ? "a port" : "port " + std::to_string(subject.port)) + " went down";
  diagnosis_.hold({{FaultCause::port_down}, subject, ledger_.time(), what + ": " + how_known}, subject.port);
  if (!ledger_.admits(subject)) return;
  ledger_.report({.kind = FindingKind::port_down,
                  .subject = subject,
                  .about = what,
                  .cause = std::string(name(AsyncEvent::port_err)),
                  .reason = how_known});
}

void PortTracker::rename_device(const std::string& from, const std::string& to) {
  if (auto device = devices_.extract(from)) devices_[to] = std::move(device.mapped());
}

void PortTracker::describe(Snapshot& snapshot) const {
  const Authority& authority = ledger_.authority();
  for (const auto& [device, known] : devices_) {
    for (const auto& [number, port] : known.ports) {
      if (!port.up) continue;
      const auto label = ledger_.known_device_label(device);
      const std::string port_label = number == 0 ? std::string(kUnknownLabel) : std::to_string(number);
      snapshot.metrics.set(Metric::port_up, {label, port_label}, *port.up ? 1 : 0);
      if (authority.now(Source::tracefs, ability::kSendPosts))
        snapshot.metrics.at(Metric::sends_stuck, {label, port_label});
      if (!authority.now(Source::tracefs, ability::kSendCompletions)) continue;
      snapshot.metrics.at(Metric::send_errors, {label, port_label, WcStatus::wr_flush_err});
    }
  }
}

}  // namespace cmwatch
