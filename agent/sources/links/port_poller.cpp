#include "agent/sources/links/port_poller.h"

#include <infiniband/verbs.h>
#include <net/if.h>

#include "agent/sources/links/link_counters.h"
#include "probes/common/clock.h"
#include "probes/common/files.h"
#include "probes/events/text.h"
#include "probes/kernel/rdma_netlink.h"

namespace cmwatch {
namespace {

constexpr Nanos kPortPeriod = 10 * kSecond;
constexpr Nanos kSlowPortPeriod = 60 * kSecond;  // in case an event went unheard
constexpr Nanos kFirstPatience = 500 * kMillisecond;
constexpr Nanos kSamplePeriod = 30 * kSecond;
constexpr Nanos kToldAfterChange = 400 * kSecond;
// mlx5 reads about this many groups of counters from the firmware for one answer to ethtool.
constexpr std::size_t kQueriesForSample = 24;

bool shows_trouble(const LinkSampled& sample) {
  if (sample.measure == LinkMeasure::pcie) return sample.amount < sample.whole;
  return sample.measure != LinkMeasure::rate && sample.amount != 0;
}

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

struct PortPollers::Round {
  struct Link {
    LinkLevels levels{};
    Nanos told_until = kLatestTime;  // a sample that shows nothing is left out of the recording after this
  };
  struct Device {
    Nanos listed = 0;
    std::vector<PortListed> ports{};
    std::map<std::uint8_t, Link> links{};
    bool is_down_infiniband = false;
  };

  void run(const EventSink& sink) {
    if (!path_exists("/sys/class/infiniband")) return;  // opening the socket would make the kernel load ib_core
    auto present = rdma_netlink::devices().value_or({});
    std::erase_if(present, [&](const auto& device) { return !names.contains(device.second); });
    std::erase_if(devices, [&](const auto& known) { return !present.contains(known.first); });
    for (const auto& [index, name] : present) {
      if (lists_all || due.contains(name)) list(index, name, sink);
      if (samples) sample(index, name, sink);
    }
  }

  // Of a device that is not due, it yields only a change.
  void list(std::uint32_t index, const std::string& name, const EventSink& sink) {
    const Nanos now = monotonic_now();
    const auto gate = gates->of(index);
    Device& device = devices[index];
    // A long listing of QPs keeps the budget empty, so a device is still asked now and then.
    if (gate && gate->allowance(now) == 0 && now - device.listed < kPortPeriod) return postponed.push_back(name);
    const auto answer = rdma_netlink::ports(index).value_or({});
    if (gate) gate->spend(Query::port, answer.size(), now);
    const bool switchdev = path_exists("/sys/class/infiniband/" + name + "/hw_counters/req_cqe_error");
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
    device.listed = now;
    device.is_down_infiniband = std::ranges::any_of(ports, [&](const PortListed& port) {
      return !port.up && read_line(port_directory(name, port.port) + "/link_layer") == "InfiniBand";
    });
    if (std::exchange(device.ports, ports) == ports && !due.contains(name)) return;
    for (const PortListed& port : ports)
      sink({.time = now, .origin = Origin::netlink, .device = name, .payload = port});
  }

  void sample(std::uint32_t index, const std::string& name, const EventSink& sink) {
    const auto gate = gates->of(index);
    Device& device = devices[index];
    for (const PortListed& port : device.ports) {
      if (!port.up || port.role != PortRole::link) {
        device.links.erase(port.port);
        continue;
      }
      if (!gate || gate->allowance(monotonic_now()) < kQueriesForSample) continue;
      Link& link = device.links[port.port];
      const LinkLevels before = std::exchange(link.levels, read_link(port_directory(name, port.port)));
      const Nanos now = link.levels.time;
      gate->spend(Query::port, link.levels.counters.empty() ? 1 : kQueriesForSample, now);
      std::vector<LinkSampled> found = compare_levels(before, link.levels);
      if (const auto pcie = sample_pcie("/sys/class/infiniband/" + name + "/device")) found.push_back(*pcie);
      if (before.time == 0 || before.rate != link.levels.rate || std::ranges::any_of(found, shows_trouble))
        link.told_until = now + kToldAfterChange;
      for (LinkSampled& each : found) {
        each.port = port.port;
        if (now <= link.told_until) sink({.time = now, .origin = Origin::sysfs, .device = name, .payload = each});
      }
    }
  }

  std::shared_ptr<QueryGates> gates;
  std::set<std::string> names{};
  std::set<std::string> due{};
  bool lists_all = false;
  bool samples = false;
  std::vector<std::string> postponed{};
  std::map<std::uint32_t, Device> devices{};
};

PortPollers::Poller::Poller(std::shared_ptr<QueryGates> gates)
    : round(std::make_shared<Round>(Round{std::move(gates)})),
      worker([its = round](const EventSink& sink, bool /*force*/) { its->run(sink); }) {}

void PortPollers::want(const std::string& device) {
  for (auto& [name, poller] : pollers_) {
    if (device.empty()) poller.due = poller.devices;
    if (poller.devices.contains(device)) poller.due.insert(device);
  }
}

void PortPollers::notice(const Event& event) {
  if (const auto* seen = event.as<DeviceSeen>()) {
    for (auto& [name, poller] : pollers_) poller.devices.erase(event.device);
    if (seen->present)
      pollers_.try_emplace(seen->is_virtual ? "" : event.device.text(), gates_)
          .first->second.devices.insert(event.device);
    want(event.device);
  } else if (const auto* coverage = event.as<Coverage>()) {
    if (coverage->source == Source::kprobe)
      hears_events_ = coverage->up && (coverage->abilities & ability::kPortEvents) != 0;
    if (coverage->source != Source::netlink) want("");
  } else if (const auto* sent = event.as<MadCompleted>();
             event.is<Loss>() || (!hears_events_ && sent != nullptr && sent->status != WcStatus::success)) {
    want("");
  } else if (const auto* change = event.as<PortEvent>();
             event.is<DeviceAdded>() || (change != nullptr && change->type != AsyncEvent::gid_change)) {
    want(event.device);
  } else if (const auto* known = event.as<PortKnown>(); known != nullptr && !known->is_needed) {
    // The history of a port has changed, so its rate is weighed afresh.
    if (const auto its = pollers_.find(event.device); its != pollers_.end()) its->second.forgets_links = true;
  }
}

void PortPollers::start(Poller& poller, bool is_virtual, Nanos now) const {
  Round& round = *poller.round;
  for (const std::string& name : std::exchange(round.postponed, {})) poller.due.insert(name);
  // A port that goes from DOWN to INIT raises no event.
  const bool is_heard = hears_events_ && std::ranges::none_of(round.devices, [](const auto& device) {
                          return device.second.is_down_infiniband;
                        });
  const bool lists = now - poller.listed >= (!poller.due.empty() ? kSecond / 2
                                             : is_heard          ? kSlowPortPeriod
                                                                 : kPortPeriod);
  if (poller.next_sample == 0) poller.next_sample = now + 3 * kSecond;
  round.samples = !is_virtual && now >= poller.next_sample;
  if (!lists && !round.samples) return;
  if (round.samples) poller.next_sample = now + kSamplePeriod;
  if (std::exchange(poller.forgets_links, false)) {
    for (auto& [index, device] : round.devices) device.links.clear();
  }
  round.names = poller.devices;
  round.lists_all = lists && poller.due.empty();
  round.due = std::exchange(poller.due, {});
  poller.worker.start(false, poller.listed == 0 ? kFirstPatience : lists ? 20 * kMillisecond : 0);
  if (lists) poller.listed = now;
}

void PortPollers::poll(Nanos now, const EventSink& sink) {
  std::erase_if(pollers_, [](const auto& item) { return item.second.devices.empty() && !item.second.worker.busy(); });
  for (auto& [name, poller] : pollers_) {
    if (!poller.worker.busy()) start(poller, name.empty(), now);
    poller.worker.collect(now, sink);
  }
}

}  // namespace cmwatch
