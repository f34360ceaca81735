#include "agent/analysis/port/port_tracker.h"

#include <algorithm>

#include "probes/events/text.h"

namespace cmwatch {
namespace {

constexpr Nanos kListingWait = 3 * kSecond;
// A driver that is reloaded brings its device back within this.
constexpr Nanos kReturnWait = 30 * kSecond;
// OFED's start may take 3 minutes, and so may a 400G link.
constexpr Nanos kBoot = 300 * kSecond;

}  // namespace

PortTracker::Device* PortTracker::device_of(const Subject& subject) {
  ledger_.labels().device(subject.device);
  const bool has_room = devices_.size() < DeviceRegistry::kMaxDevices || devices_.contains(subject.device);
  return has_room ? &devices_[subject.device] : nullptr;
}

void PortTracker::consume(const Event& event) {
  handle<topic::port>(
      event, [&](const PortEvent& change) { port_event(event, change); },
      [&](const PortListed& state) { listed(event, state); },
      [&](const CmCounter& counter) {  // it outlives the agent, and shows that the port has been in use
        if (Device* device = counter.total > 0 ? device_of(connection_of(event)) : nullptr)
          device->ports[counter.port].was_up = device->ports[counter.port].was_used = true;
      },
      [&](const DeviceAdded&) {
        if (Device* device = device_of(connection_of(event))) device->added = event.time;
        ledger_.writer().close({FactKind::firmware_failed, FactKind::device_fatal}, connection_of(event),
                               "the driver added the device again");
      },
      [&](const DeviceRemoved&) { forget(event); }, [&](const LinkSampled& sample) { sampled(event, sample); },
      [&](const PortKnown& known) { know(event, known); },
      [&](const DeviceSeen& seen) {
        // One that the kernel has just added, and that we cannot see, has moved to another network namespace.
        const auto known = devices_.find(device_name_of(event));
        const bool has_moved = known != devices_.end() && known->second.added > event.time - kReturnWait;
        if (!seen.present && !has_moved && !ledger_.authority().now(Source::tracefs)) forget(event);
      });
}

void PortTracker::forget(const Event& event) {
  const Name device = device_name_of(event);
  if (const auto known = devices_.find(device); known != devices_.end()) {
    std::erase_if(known->second.ports, [](const auto& port) { return !port.second.known.is_needed; });
    for (auto& [number, port] : known->second.ports) port = {.known = port.known, .missed_since = event.time};
    waiting_ = true;
    if (known->second.ports.empty()) devices_.erase(known);
  }
  ledger_.writer().close({FactKind::link_down, FactKind::qp1_error, FactKind::sends_stuck, FactKind::no_manager,
                          FactKind::link_errors, FactKind::link_slow, FactKind::paused, FactKind::pcie_slow},
                         {.device = device}, "the device was removed");
}

void PortTracker::note_use(const Name& device) {
  const auto known = devices_.find(device);
  if (known != devices_.end() && known->second.ports.size() == 1) known->second.ports.begin()->second.was_used = true;
}

bool PortTracker::is_booting() const { return booted_ && ledger_.time() - *booted_ < kBoot; }

void PortTracker::know(const Event& event, const PortKnown& known) {
  const Subject subject{.device = device_name_of(event), .port = known.port};
  Device* device = device_of(subject);
  if (device == nullptr) return;
  Port& port = device->ports[known.port];
  const bool was_needed = std::exchange(port.known, known).is_needed;
  if (known.is_accepted) {
    port.was_used = false;
    ledger_.writer().state(FactKind::port_accepted, subject);
  }
  if (known.is_ignored || ((known.is_accepted || was_needed) && !known.is_needed && !is_in_use_(subject.device))) {
    port.is_out = port.was_used = false;
    ledger_.writer().close(
        [&](const Fact& fact) {
          const bool is_of_link =
              !is_hang_state(fact.kind) &&
              (fact.kind == FactKind::link_down || fact.kind == FactKind::no_manager || !stops_device(fact.kind));
          return is_of_link && fact.device == subject.device && (fact.port == 0 || fact.port == subject.port);
        },
        event.time, "the change was accepted");
  }
  if (!known.is_needed) port.missed_since = 0;
  if (known.is_needed && !was_needed && port.up != true)
    port.missed_since = event.time - (is_booting() ? 0 : kReturnWait - kListingWait);
  waiting_ = true;
}

void PortTracker::sampled(const Event& event, const LinkSampled& sample) {
  const Subject subject{.device = device_name_of(event), .port = sample.port};
  Device* device = device_of(subject);
  if (device == nullptr) return;
  Port& port = device->ports[std::max<std::uint8_t>(sample.port, 1)];
  if (port.up != false && !port.known.is_ignored)
    port.quality.sample(ledger_.writer(), subject, sample, event.time, port.known.best_rate);
}

void PortTracker::miss(const Subject& subject, Port& port) {
  if (port.missed_since == 0 || ledger_.time() - port.missed_since < kReturnWait || (is_booting() && !port.was_used))
    return;
  port.changed = std::exchange(port.missed_since, 0);
  if (port.role == PortRole::awaits_manager) return lack_manager(subject, port);
  if (port.is_out) return;
  // A recording that lacks its beginning lists no device.
  if (!ledger_.authority().is_heard(Source::sysfs) && !ledger_.authority().is_heard(Source::netlink)) return;
  const bool is_gone = !ledger_.known_devices().present().contains(subject.device);
  open_outage(subject, port, is_gone ? "the device is gone" : "port " + std::to_string(subject.port) + " is down",
              "it has carried RDMA before, or is expected");
}

void PortTracker::port_event(const Event& event, const PortEvent& change) {
  // Every process with the device open hears of it, a second after the kernel has said so.
  if (event.from_application() && ledger_.authority().at(Source::kprobe, event.time, ability::kPortEvents)) return;
  Subject subject = event.from_application() ? owned_connection_of(event) : connection_of(event);
  if (subject.device.empty()) subject.device = ledger_.known_devices().sole_device();
  if (event.is_claim() && change.type != AsyncEvent::device_fatal) return;  // netlink will tell
  Device* device = device_of(subject);
  if (device == nullptr) return;
  const std::string told = event.from_application() ? "the device told its applications so" : "the device said so";
  if (change.type == AsyncEvent::device_fatal) {
    const Nanos before = std::exchange(device->last_fatal, event.time);
    if (before != 0 && event.time - before < 5 * kSecond) return;
    ledger_.report(FactKind::device_fatal, subject,
                   {.kind = FindingKind::port_down,
                    .about = "device failed",
                    .cause = std::string(name(change.type)),
                    .reason = told});
    return;
  }
  subject.port = static_cast<std::uint8_t>(change.port);
  FactWriter& writer = ledger_.writer();
  if (change.type == AsyncEvent::gid_change)
    writer.state(FactKind::gid_changed, {.device = subject.device}, "a GID of the device was added or removed");
  if (change.type == AsyncEvent::port_active)
    writer.close({FactKind::device_fatal}, subject, "its port is active again");
  if (change.type != AsyncEvent::port_err && change.type != AsyncEvent::port_active) return;
  Port& port = device->ports[subject.port];
  if (!port.up && !device->added) port.was_up = true;
  set_state(subject, port, change.type == AsyncEvent::port_active, told);
  // A program that is told has the device open. Without netlink, nothing more will be learnt.
  const bool may_be_representor = !port.role && device->ports.size() > 1;
  if (event.from_application() || !ledger_.authority().now(Source::netlink) ||
      (!may_be_representor && is_in_use_(subject.device)))
    decide(subject, port, true);
}

void PortTracker::listed(const Event& event, const PortListed& state) {
  Subject subject = connection_of(event);
  subject.port = state.port;
  Device* device = device_of(subject);
  if (device == nullptr) return;
  any_listed_ = true;
  Port& port = device->ports[state.port];
  if (event.time < port.changed) return;  // an event has overtaken it
  port.role = state.role;
  if (state.lid != 0)
    ledger_.writer().note(FactKind::has_address,
                          {.source = "lid-" + std::to_string(state.lid), .device = subject.device});
  set_state(subject, port, state.up, "netlink shows it down");
  if (state.role == PortRole::awaits_manager && matters(subject, port) && port.missed_since == 0) {
    lack_manager(subject, port);
  } else if (state.role != PortRole::awaits_manager) {
    ledger_.writer().close({FactKind::no_manager}, subject, "the port's state has changed");
  }
  decide(subject, port, is_in_use_(subject.device));
  if (state.up && state.qp1 == Qp1::failed) {
    ledger_.writer().open(FactKind::qp1_error, subject, event.time,
                          "netlink shows QP1 in state ERR, on a port that is up");
  } else if (state.qp1 == Qp1::ready) {
    ledger_.writer().close({FactKind::qp1_error}, subject, "netlink shows QP1 ready to send");
  }
}

void PortTracker::lack_manager(const Subject& subject, Port& port) {
  port.undecided.clear();
  end_outage(subject, port, "the link is up again");
  ledger_.writer().open(FactKind::no_manager, subject, ledger_.time(),
                        "netlink shows a link, and a port that is not ACTIVE");
}

// The kernel mends a QP1 that one send has stopped, and posts the flushed sends again. A flush that it reports, long
// after the link came up, shows a QP1 that stays in error.
void PortTracker::send_completed(const Subject& subject, WcStatus status) {
  const auto device = devices_.find(subject.device);
  if (device == devices_.end()) return;
  Port& port = device->second.ports[subject.port];
  if (status == WcStatus::success) {
    if (!ledger_.writer().is_quiet())
      ledger_.writer().close({FactKind::qp1_error}, subject, "CM messages are sent again");
  } else if (status == WcStatus::wr_flush_err && port.up == true && ledger_.time() - port.changed > kSecond) {
    ledger_.writer().open(FactKind::qp1_error, subject, ledger_.time(),
                          "a CM message was flushed on a port that is up");
  }
}

void PortTracker::set_state(const Subject& subject, Port& port, bool up, const std::string& how_known) {
  if (port.up == up) return;
  if (up) decide(subject, port, false);
  if (up && port.up == false && !port.was_up) port.came_up = ledger_.time();
  if (up) port.missed_since = 0;
  if (up) ledger_.writer().close({FactKind::no_manager}, subject, "the port is active");
  port.up = up;
  port.changed = ledger_.time();
  port.was_up = port.was_up || up;
  if (up) return end_outage(subject, port, "the link is up again");
  if (!port.was_up || port.role == PortRole::representor) return;
  port.undecided = how_known;
  waiting_ = true;
}

// Every Ethernet function of an adapter has an RDMA device, so a port that is up need not be one that jobs use.
bool PortTracker::matters(const Subject& subject, const Port& port) const {
  // Links are set down, and virtual functions are released, on purpose.
  const bool on_purpose = port.role == PortRole::set_down || ledger_.known_devices().is_virtual(subject.device);
  return !port.known.is_ignored &&
         (port.known.is_needed || (port.was_used && !on_purpose) || (port.was_up && is_in_use_(subject.device)));
}

bool PortTracker::is_unused(const Name& device) const {
  const auto known = devices_.find(device);
  if (known == devices_.end() || known->second.ports.empty()) return false;
  return std::ranges::all_of(known->second.ports,
                             [](const auto& item) {
                               const Port& port = item.second;
                               return port.role && (port.known.is_ignored || (!port.known.is_needed && !port.was_used));
                             }) &&
         !is_in_use_(device);
}

void PortTracker::decide(const Subject& subject, Port& port, bool in_use) {
  const std::string how_known = std::exchange(port.undecided, {});
  if (how_known.empty() || port.role == PortRole::representor || port.known.is_ignored ||
      (!in_use && !matters(subject, port)))
    return;
  port.was_used = port.was_used || in_use;
  // An interface goes down again while it is set up.
  if (is_booting() && !port.was_used && port.came_up && port.changed - *port.came_up < kReturnWait) {
    port.missed_since = port.changed;
    return;
  }
  open_outage(subject, port, (subject.port == 0 ? "a port" : "port " + std::to_string(subject.port)) + " went down",
              how_known);
}

void PortTracker::open_outage(const Subject& subject, Port& port, const std::string& what,
                              const std::string& how_known) {
  port.is_out = waiting_ = true;
  ledger_.writer().open(FactKind::link_down, subject, port.changed, what + ": " + how_known);
  ledger_.report(FactKind::device_symptom, subject,
                 {.kind = FindingKind::port_down,
                  .about = what,
                  .cause = std::string(name(AsyncEvent::port_err)),
                  .reason = how_known});
}

void PortTracker::end_outage(const Subject& subject, Port& port, const std::string& ending) {
  port.is_out = false;
  ledger_.writer().close({FactKind::link_down}, subject, ending);
}

void PortTracker::advance() {
  if (!std::exchange(waiting_, false)) return;
  for (auto& [name, device] : devices_) {
    for (auto& [number, port] : device.ports) {
      const Subject subject{.device = name, .port = number};
      if (ledger_.time() - port.changed > kListingWait)
        decide(subject, port, !port.undecided.empty() && is_in_use_(name));
      miss(subject, port);
      const bool virtual_is_out = port.is_out && ledger_.known_devices().is_virtual(name);
      if (virtual_is_out && !is_in_use_(name)) end_outage(subject, port, "nothing uses that virtual function any more");
      waiting_ = waiting_ || virtual_is_out || !port.undecided.empty() || port.missed_since != 0;
    }
  }
}

void PortTracker::rename_device(const Name& from, const Name& to) {
  if (auto device = devices_.extract(from)) devices_[to] = std::move(device.mapped());
}

void PortTracker::describe(Snapshot& snapshot) const {
  const Authority& authority = ledger_.authority();
  for (const auto& [device, known] : devices_) {
    for (const auto& [number, port] : known.ports) {
      const auto label = ledger_.labels().known_device(device);
      snapshot.ports.awaited += port.missed_since != 0 ? 1 : 0;
      if (port.up && port.role != PortRole::representor && !port.known.is_ignored) {
        ++snapshot.ports.known;
        snapshot.ports.active += *port.up ? 1 : 0;
        snapshot.ports.awaiting_manager += port.role == PortRole::awaits_manager ? 1 : 0;
        snapshot.ports.changed = std::max(snapshot.ports.changed, port.changed);
      }
      if (!port.up || label == kOtherLabel) continue;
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
