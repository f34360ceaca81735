#include "agent/sources/netlink/port_schedule.h"

#include <infiniband/verbs.h>
#include <net/if.h>

#include <set>

#include "probes/common/clock.h"
#include "probes/common/files.h"
#include "probes/events/text.h"
#include "probes/kernel/rdma_netlink.h"

namespace cmwatch {
namespace {

constexpr Nanos kPortPeriod = 10 * kSecond;
constexpr Nanos kSlowPortPeriod = 60 * kSecond;  // in case an event went unheard
constexpr Nanos kFirstPatience = 500 * kMillisecond;

}  // namespace

// A representor is named "pf0vf3", "pf0sf1" or "c1pf0", and the uplink "p0".
PortRole role_of_interface(const std::string& directory) {
  if (contains(read_line(directory + "/phys_port_name"), "pf")) return PortRole::representor;
  const auto flags = leading_number<unsigned>(after(read_line(directory + "/flags"), "0x"), 16);
  return flags && (*flags & IFF_UP) == 0 ? PortRole::set_down : PortRole::link;
}

std::string port_directory(const std::string& device, int port, const std::string& classes) {
  return classes + "/infiniband/" + device + "/ports/" + std::to_string(port);
}

class PortSchedule::Lister {
 public:
  explicit Lister(std::shared_ptr<QueryGates> gates) : gates_(std::move(gates)) {}

  // The empty name stands for every device.
  void want(const std::string& device) {
    const std::lock_guard lock(mutex_);
    if (due_.size() > kMaxNames) due_ = {""};
    due_.insert(device);
  }

  bool is_due() {
    const std::lock_guard lock(mutex_);
    return !due_.empty();
  }

  // Lists the devices that are due. If none is, it lists all, and yields only what has changed.
  void list(const EventSink& sink) {
    std::unique_lock lock(mutex_);
    const auto due = std::exchange(due_, {});
    lock.unlock();
    if (!path_exists("/sys/class/infiniband")) return;  // opening the socket would make the kernel load ib_core
    const auto devices = rdma_netlink::devices().value_or({});
    std::erase_if(previous_, [&](const auto& known) { return !devices.contains(known.first); });
    for (const auto& [index, device] : devices) {
      if (due.empty() || due.contains("") || due.contains(device)) list_device(index, device, !due.empty(), sink);
    }
  }

 private:
  static constexpr std::size_t kMaxNames = 1024;

  void list_device(std::uint32_t index, const std::string& device, bool always, const EventSink& sink) {
    const Nanos now = monotonic_now();
    const auto gate = gates_->of(index);
    // A long listing of QPs keeps the budget empty, so a device is still asked now and then.
    Listing& last = previous_[index];
    if (gate && gate->allowance(now) == 0 && now - last.time < kPortPeriod) return want(device);
    const auto answer = rdma_netlink::ports(index).value_or({});
    if (gate) gate->spend(Query::port, answer.size(), now);
    const bool switchdev = path_exists("/sys/class/infiniband/" + device + "/hw_counters/req_cqe_error");
    std::vector<PortListed> ports;
    for (const auto& [number, state, interface, lid] : answer) {
      // In switchdev mode, the port of a function that has no representor yet has no interface.
      const PortRole role = interface.empty() && (state == IBV_PORT_INIT || state == IBV_PORT_ARMED)
                                ? PortRole::awaits_manager
                            : !interface.empty()      ? role_of_interface("/sys/class/net/" + interface)
                            : switchdev && number > 1 ? PortRole::representor
                                                      : PortRole::link;
      if (number <= UINT8_MAX)
        ports.push_back(
            {.port = static_cast<std::uint8_t>(number), .up = state >= IBV_PORT_ACTIVE, .role = role, .lid = lid});
    }
    if (std::exchange(last, {now, ports}).ports == ports && !always) return;
    for (const PortListed& port : ports)
      sink({.time = now, .origin = Origin::netlink, .device = device, .payload = port});
  }

  struct Listing {
    Nanos time = 0;
    std::vector<PortListed> ports{};
  };

  const std::shared_ptr<QueryGates> gates_;
  std::mutex mutex_;
  std::set<std::string> due_{""};
  std::map<std::uint32_t, Listing> previous_;
};

PortSchedule::PortSchedule(std::shared_ptr<QueryGates> gates)
    : lister_(std::make_shared<Lister>(std::move(gates))),
      worker_([lister = lister_](const EventSink& sink, bool /*force*/) { lister->list(sink); }) {}

void PortSchedule::notice(const Event& event) {
  const auto* coverage = event.as<Coverage>();
  if (coverage != nullptr && coverage->source == Source::kprobe)
    hears_events_ = coverage->up && (coverage->abilities & ability::kPortEvents) != 0;
  if (const auto* port = event.as<PortListed>();
      port != nullptr && read_line(port_directory(event.device, port->port) + "/link_layer") == "InfiniBand") {
    down_.erase({event.device, port->port});
    if (!port->up) down_.emplace(event.device, port->port);
  }
  const auto* sent = event.as<MadCompleted>();
  const auto* change = event.as<PortEvent>();
  const bool unheard_failure = !hears_events_ && sent != nullptr && sent->status != WcStatus::success;
  if ((coverage != nullptr && coverage->source != Source::netlink) || event.is<Loss>() || unheard_failure) {
    lister_->want("");
  } else if ((change != nullptr && change->type != AsyncEvent::gid_change) || event.is<DeviceSeen>() ||
             event.is<DeviceAdded>()) {
    lister_->want(event.device);
  }
}

void PortSchedule::poll(Nanos now, const EventSink& sink) {
  // A port that goes from DOWN to INIT raises no event.
  const Nanos pause = lister_->is_due() ? kSecond / 2 : hears_events_ && down_.empty() ? kSlowPortPeriod : kPortPeriod;
  if (!worker_.busy() && now - last_ >= pause) {
    worker_.start(false, last_ == 0 ? kFirstPatience : 20 * kMillisecond);
    last_ = now;
  }
  worker_.collect(now, sink);
}

}  // namespace cmwatch
