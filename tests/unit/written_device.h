// A device for a watcher, whose counters and QPs a test writes.
#pragma once

#include <infiniband/verbs.h>

#include <algorithm>
#include <utility>

#include "agent/sources/qps/device_watcher.h"
#include "probes/events/text.h"

namespace cmwatch {

using Failures = std::map<QpFailure, std::uint32_t>;

class WrittenDevice final : public WatchedDevice {
 public:
  explicit WrittenDevice(std::string_view names, std::size_t queries_per_second = 500, PortCounters own = {})
      : own_counters(std::move(own)), gate(queries_per_second) {
    while (!names.empty()) values[std::string(take_until(names, ' '))] = 0;
    look();
  }

  // Returns what this look counted.
  Failures look(const PortCounters& increases = {}) {
    for (const auto& [counter, increase] : increases) values.at(counter) += increase;
    clock += DeviceWatcher::kPeriod;
    events.clear();
    watcher.look();
    Failures counted;
    for (const auto& errors : yielded<QpErrorsCounted>()) counted[errors.cause] += errors.count;
    for (const auto& announced : yielded<QpWatch>()) watch = announced;
    return counted;
  }

  template <typename Type>
  std::vector<Type> yielded() const {
    std::vector<Type> payloads;
    for (const Event& event : events) {
      if (event.is<Type>()) payloads.push_back(*event.as<Type>());
    }
    return payloads;
  }

  // The kprobes see those that are `known`.
  void add_qps(std::uint32_t count, ibv_qp_state state, bool known = true) {
    for (std::uint32_t i = 0; i < count; ++i) {
      if (known) followed[static_cast<std::uint32_t>(listed.size()) + 2] = 9;
      listed.push_back(
          {static_cast<std::uint32_t>(listed.size()) + 2, 9, IBV_QPT_RC, static_cast<std::uint8_t>(state)});
    }
  }

  Result<rdma_netlink::DeviceInfo> info() override { return rdma_netlink::DeviceInfo{.ports = 1}; }
  Result<rdma_netlink::Usage> usage() override {
    return rdma_netlink::Usage{1 + listed.size() + destroyed_during_dump, listed.size()};
  }
  std::optional<std::uint32_t> packets_sent() override { return sent; }
  std::optional<std::uint32_t> sent;
  PortCounters device_counters() override { return own_counters; }
  KnownQps known_qps(std::size_t most) override {
    return {followed.begin(),
            std::next(followed.begin(), static_cast<std::ptrdiff_t>(std::min(most, followed.size())))};
  }
  std::uint8_t longest_ack_timeout() override { return ack_timeout; }
  std::uint8_t ack_timeout = 0;
  void await_kprobes() override {}
  bool kernel_guards_queries() override { return kernel_has_fix; }
  bool is_quiet() override { return quiet; }
  Result<std::vector<rdma_netlink::Qp>> ask_for(std::span<const std::uint32_t> numbers) override {
    std::vector<rdma_netlink::Qp> answers;
    for (const std::uint32_t number : numbers) {
      if (number - 2 < listed.size()) answers.push_back(listed[number - 2]);
    }
    return answers;
  }
  Result<PortCounters> port_counters(std::uint32_t /*port*/) override {
    clock += reading_takes;
    if (failing) return errno_error("refused", EIO);
    const PortCounters read = values;
    for (const auto& [counter, increase] : std::exchange(after_next_reading, {})) values.at(counter) += increase;
    return read;
  }
  Result<> dump(const QpBatch& batch) override {
    ++dumps;
    std::vector<rdma_netlink::Qp> all{{.number = 1}};
    all.insert(all.end(), listed.begin(), listed.end());
    for (std::size_t at = 0; at < all.size(); at += kBatch) {
      if (at > 0 && dump_breaks_off) return errno_error("a QP was destroyed", EINVAL);
      batch(std::span(all).subspan(at, std::min(kBatch, all.size() - at)));
    }
    return {};
  }
  Nanos now() override { return clock; }
  Nanos spend(Query query, std::size_t count) override {
    queries[query] += count;
    return gate.spend(query, count, clock);
  }
  void hold_back(Delay why, Nanos duration) override {
    delays[why] += duration;
    clock += duration;
  }
  void heard_peers(Nanos /*since*/) override { ++times_heard; }
  std::optional<std::uint32_t> keep_failures(std::uint32_t total) override { return std::exchange(failures, total); }
  void yield(Event event) override {
    if (const auto* qp = event.as<QpListed>()) followed[qp->qp] = qp->remote;
    events.push_back(event);
  }

  static constexpr std::size_t kBatch = 250;
  PortCounters values;
  PortCounters after_next_reading;
  std::vector<rdma_netlink::Qp> listed;
  std::size_t destroyed_during_dump = 0;
  KnownQps followed;
  PortCounters own_counters;
  std::optional<std::uint32_t> failures;
  bool kernel_has_fix = true;
  bool quiet = true;
  bool dump_breaks_off = false;
  bool failing = false;
  Nanos reading_takes = 0;
  Nanos clock = 1000 * kSecond;
  std::vector<Event> events;
  QpWatch watch;
  std::map<Query, std::size_t> queries;
  std::map<Delay, Nanos> delays;
  int dumps = 0;
  int times_heard = 0;
  QueryGate gate;
  DeviceWatcher watcher{3, *this};
};

}  // namespace cmwatch
