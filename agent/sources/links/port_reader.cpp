#include "agent/sources/links/port_reader.h"

#include <infiniband/verbs.h>
#include <net/if.h>
#include <algorithm>

#include "probes/common/clock.h"
#include "probes/common/files.h"
#include "probes/events/text.h"
#include "probes/kernel/rdma_netlink.h"

namespace cmwatch {
namespace {

constexpr Nanos kPortPeriod = 10 * kSecond;
constexpr Nanos kSlowPortPeriod = 60 * kSecond;  // in case an event went unheard
constexpr Nanos kFirstSample = 3 * kSecond;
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

// A port that goes from DOWN to INIT raises no event.
Nanos PortSchedule::next_listing() const {
  return listed + (is_wanted ? kSecond / 2 : hears_events && !is_down_infiniband ? kSlowPortPeriod : kPortPeriod);
}

PortSchedule::Work PortSchedule::take(Nanos now) {
  const bool lists = now >= next_listing();
  const Work work{lists, lists && std::exchange(is_wanted, false), now >= next_sample,
                  std::exchange(forgets_links, false)};
  if (lists) listed = now;
  if (!is_virtual && (work.samples || next_sample == kLatestTime))
    next_sample = now + (work.samples ? kSamplePeriod : kFirstSample);
  return work;
}

bool PortReader::read(const std::string& device, PortSchedule::Work work, const EventSink& sink) {
  if (work.forgets_links) links_.clear();
  const bool is_listed = !work.lists || list(device, work.is_wanted, sink);
  if (work.samples) sample(device, sink);
  return is_listed;
}

// Unless the state is wanted, it yields only a change.
bool PortReader::list(const std::string& name, bool is_wanted, const EventSink& sink) {
  const Nanos now = monotonic_now();

  // A long listing of QPs keeps the budget empty, so a device is still asked now and then.
  if (gate_ && gate_->allowance(now) == 0 && now - listed_ < kPortPeriod) return false;
  const auto answer = rdma_netlink::ports(index_).value_or({});
  if (gate_) gate_->spend(Query::port, answer.size(), now);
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
  listed_ = now;
  is_down_infiniband_ = std::ranges::any_of(ports, [&](const PortListed& port) {
    return !port.up && read_line(port_directory(name, port.port) + "/link_layer") == "InfiniBand";
  });
  if (std::exchange(ports_, ports) == ports && !is_wanted) return true;
  for (const PortListed& port : ports) sink({.time = now, .origin = Origin::netlink, .device = name, .payload = port});
  return true;
}

void PortReader::sample(const std::string& name, const EventSink& sink) {
  for (const PortListed& port : ports_) {
    if (!port.up || port.role != PortRole::link) {
      links_.erase(port.port);
      continue;
    }
    if (!gate_ || gate_->allowance(monotonic_now()) < kQueriesForSample) continue;
    Link& link = links_[port.port];
    const LinkLevels before = std::exchange(link.levels, read_link(port_directory(name, port.port)));
    const Nanos now = link.levels.time;
    gate_->spend(Query::port, link.levels.counters.empty() ? 1 : kQueriesForSample, now);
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

}  // namespace cmwatch
