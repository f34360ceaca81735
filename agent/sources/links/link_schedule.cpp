#include "agent/sources/links/link_schedule.h"

#include <algorithm>
#include <span>
#include <utility>

#include "agent/sources/netlink/port_schedule.h"
#include "probes/common/clock.h"

namespace cmwatch {
namespace {

constexpr Nanos kSamplePeriod = 30 * kSecond;
constexpr Nanos kToldAfterChange = 400 * kSecond;
// mlx5 reads about this many groups of counters from the firmware for one answer to ethtool.
constexpr std::size_t kQueriesForSample = 24;

}  // namespace

void LinkSchedule::Round::sample(const EventSink& sink) {
  for (auto& [key, port] : ports) {
    const auto gate = gates->of(port.device_index);
    if (!gate || gate->allowance(monotonic_now()) < kQueriesForSample) continue;
    const LinkLevels before = std::exchange(port.levels, read_link(port_directory(key.first, key.second)));
    const Nanos now = port.levels.time;
    gate->spend(Query::port, port.levels.counters.empty() ? 1 : kQueriesForSample, now);
    std::vector<LinkSampled> samples = compare_levels(before, port.levels);
    if (auto pcie = sample_pcie("/sys/class/infiniband/" + key.first + "/device")) samples.push_back(*pcie);
    const auto shows_trouble = [](const LinkSampled& sample) {
      if (sample.measure == LinkMeasure::pcie) return sample.amount < sample.whole;
      return sample.measure != LinkMeasure::rate && sample.amount != 0;
    };
    if (before.time == 0 || before.rate != port.levels.rate || std::ranges::any_of(samples, shows_trouble))
      port.told_until = now + kToldAfterChange;
    for (LinkSampled& sample : now <= port.told_until ? std::span(samples) : std::span<LinkSampled>()) {
      sample.port = key.second;
      sink({.time = now, .origin = Origin::sysfs, .device = key.first, .payload = sample});
    }
  }
}

LinkSchedule::LinkSchedule(std::shared_ptr<QueryGates> gates)
    : round_(std::make_shared<Round>(Round{std::move(gates)})),
      worker_([round = round_](const EventSink& sink, bool /*force*/) { round->sample(sink); }) {}

void LinkSchedule::notice(const Event& event) {
  if (const auto* listed = event.as<DeviceListed>()) indices_[event.device] = listed->index;
  if (const auto* port = event.as<PortListed>())
    is_up_[{event.device, port->port}] = port->up && port->role == PortRole::link;
  // The history of a port has changed, so its rate is weighed afresh.
  if (const auto* known = event.as<PortKnown>(); known != nullptr && !known->is_needed) changed_ = true;
  const auto* seen = event.as<DeviceSeen>();
  if (seen != nullptr) is_virtual_[event.device] = seen->is_virtual;
  if (seen == nullptr || seen->present) return;
  is_virtual_.erase(event.device);
  indices_.erase(event.device);
  std::erase_if(is_up_, [&](const auto& port) { return port.first.first == event.device; });
}

void LinkSchedule::poll(Nanos now, const EventSink& sink) {
  if (next_ == 0) next_ = now + 3 * kSecond;  // when the ports have been listed
  if (now >= next_ && !worker_.busy()) {
    next_ = now + kSamplePeriod;
    std::map<PortKey, Port> before = std::exchange(round_->ports, {});
    if (std::exchange(changed_, false)) before.clear();
    for (const auto& [key, is_up] : is_up_) {
      const auto index = indices_.find(key.first);
      if (is_up && index != indices_.end() && !is_virtual_[key.first])
        (round_->ports[key] = std::move(before[key])).device_index = index->second;
    }
    worker_.start(false, 0);
  }
  worker_.collect(now, sink);
}

}  // namespace cmwatch
