#include "agent/sources/qps/flow_check.h"

#include <infiniband/verbs.h>

#include "agent/sources/qps/device_activity.h"

namespace cmwatch {
namespace {

constexpr std::size_t kMaxFollowed = 32;
constexpr Nanos kLongestFollowed = 60 * kSecond;
// A sender fills its window without any answer, and only acknowledgements let it go on after that.
constexpr int kBusyPeriods = 2;

}  // namespace

void FlowCheck::follow(std::uint32_t number) {
  if (followed_.size() < kMaxFollowed) followed_[number] = {device_.now()};
}

void FlowCheck::look(bool had_ack_timeouts) {
  if (followed_.empty()) return;
  std::vector<std::uint32_t> numbers;
  for (const auto& [number, followed] : followed_) numbers.push_back(number);
  auto before = std::exchange(followed_, {});
  const auto answers = device_.ask_for(numbers).value_or({});
  const Nanos now = device_.now();
  device_.pay(Query::qp, numbers.size(), 0);
  for (const rdma_netlink::Qp& qp : answers) {
    const Followed& then = before[qp.number];
    const std::uint32_t packets =
        std::max(psn_distance(then.send_psn, qp.send_psn), psn_distance(then.receive_psn, qp.receive_psn));
    const bool was_busy =
        then.read != 0 && !had_ack_timeouts && packets > DeviceActivity::keepalive_packets(1, now - then.read);
    const int busy_periods = was_busy ? then.busy_periods + 1 : 0;
    if (qp.state == IBV_QPS_ERR || now - then.since > kLongestFollowed) continue;
    if (busy_periods < kBusyPeriods) {
      followed_[qp.number] = {then.since, now, qp.send_psn, qp.receive_psn, busy_periods};
    } else {
      device_.yield({.time = now, .origin = Origin::netlink, .payload = TrafficSeen{index_, qp.number}});
    }
  }
}

}  // namespace cmwatch
