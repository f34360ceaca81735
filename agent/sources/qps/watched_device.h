// All that a watcher does to the world.
#pragma once

#include <span>

#include "agent/sources/qps/driver_counters.h"
#include "agent/sources/qps/query_gate.h"
#include "probes/kernel/rdma_netlink.h"

#define CMWATCH_DELAYS(X) X(budget) X(slow) X(failing)

namespace cmwatch {

CMWATCH_NAMED_ENUM(Delay, CMWATCH_DELAYS);

class WatchedDevice {
 public:
  using QpBatch = std::function<void(std::span<const rdma_netlink::Qp>)>;
  // The connected QPs that the kprobes and earlier answers have shown, each with its remote number.
  using KnownQps = std::map<std::uint32_t, std::uint32_t>;

  virtual ~WatchedDevice() = default;
  virtual Result<rdma_netlink::DeviceInfo> info() = 0;
  virtual Result<rdma_netlink::Usage> usage() = 0;
  virtual Result<PortCounters> port_counters(std::uint32_t port) = 0;
  virtual PortCounters device_counters() = 0;
  // For a driver whose counters lack them: the packets that its first port has sent. It is one more question.
  virtual std::optional<std::uint32_t> packets_sent() = 0;
  virtual KnownQps known_qps(std::size_t most) = 0;
  // The longest among the QPs that have lately connected, as QpSetup has it.
  virtual std::uint8_t longest_ack_timeout() = 0;
  // Returns once known_qps() has the QPs that were connected before the call.
  virtual void await_kprobes() = 0;
  virtual Result<std::vector<rdma_netlink::Qp>> ask_for(std::span<const std::uint32_t> numbers) = 0;
  // The kernel reads the next batch only once `batch` has returned.
  virtual Result<> dump(const QpBatch& batch) = 0;
  virtual bool kernel_guards_queries() = 0;
  // Nothing has lately hinted that the driver is rebuilding the device, and so destroying QP1.
  virtual bool is_quiet() = 0;
  virtual Nanos now() = 0;
  // Charges the budget, and returns how long to wait.
  virtual Nanos spend(Query query, std::size_t count) = 0;
  virtual void hold_back(Delay why, Nanos duration) = 0;
  virtual void heard_peers(Nanos since) = 0;
  // Keeps the number of QPs that the device has counted as failed, for the agent's next run. Returns the last one kept.
  virtual std::optional<std::uint32_t> keep_failures(std::uint32_t total) = 0;
  virtual void yield(Event event) = 0;

  // `rest` is what a slow answer has earned.
  void pay(Query query, std::size_t count, Nanos rest) {
    const Nanos wait = spend(query, count);
    rest = std::min(rest, kLongestRest);
    if (rest > 0) hold_back(Delay::slow, rest);
    if (wait > rest) hold_back(Delay::budget, wait - rest);
  }

  static constexpr Nanos kLongestRest = 60 * kSecond;
  static constexpr Nanos kSlowAnswer = 200 * kMillisecond;
  static constexpr int kRestAfterSlowAnswer = 9;  // times as long as it took
};

}  // namespace cmwatch
