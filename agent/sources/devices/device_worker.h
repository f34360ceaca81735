// One real device, and the thread that asks it for its ports, counters and QPs: firmware that hangs holds up nothing
// else.
#pragma once

#include <condition_variable>
#include <deque>
#include <future>

#include "agent/sources/links/port_reader.h"
#include "agent/sources/qps/device_watcher.h"

namespace cmwatch {

struct DeviceReading {
  DeviceActivity activity{};  // with no time, if nothing could be read
  std::uint32_t packets_sent = 0;
  LinkLevels link{};
  std::map<std::uint32_t, rdma_netlink::Qp> qps{};  // only where their PSNs are live
};

class DeviceWorker final : public WatchedDevice {
 public:
  static constexpr Nanos kHang = 15 * kSecond;

  struct Mail {
    std::vector<Event> events;
    std::array<Nanos, kNames<Delay>.size()> held_back{};
    Nanos heard_peers_since = 0;
    std::optional<std::uint32_t> failures{};  // if it has changed
  };

  // Without a gate, it reads only the ports.
  DeviceWorker(std::uint32_t index, const std::shared_ptr<QueryGate>& gate, std::optional<std::uint32_t> failures);

  // On its own thread, until stop().
  void run();
  // For a device that has no thread of its own.
  void read_ports();

  // These three are for any thread. Readings never use the half of the budget that is kept for failures.
  KnownQps readable_qps() { return known_qps(SIZE_MAX); }
  std::size_t affordable_qps(std::size_t readings);
  // Its own thread reads the QPs between two looks, and stops at the deadline. The future is invalid if too many wait.
  std::future<DeviceReading> read(std::vector<std::uint32_t> numbers, Nanos deadline);

  // The rest is for the agent's main thread.
  void kprobes_changed(std::int64_t abilities);
  void disturbed(Nanos time);
  void renamed(const std::string& name);
  void connected(std::uint32_t number, std::uint32_t remote, std::size_t limit);
  void await_data(std::uint32_t number);
  void reschedule(const std::function<void(PortSchedule&)>& change);
  // Since when its ports should have been read, or when they are to be.
  Nanos ports_due();
  void await_first_listing(Nanos deadline);
  void uses_ack_timeout(std::uint8_t timeout);
  void ended(std::uint32_t number);
  void heard_kprobes_until(Nanos time);
  void stop();
  Mail take_mail();
  bool hangs(Nanos time);

 private:
  struct Request {
    std::vector<std::uint32_t> numbers;
    Nanos deadline;
    std::promise<DeviceReading> answer{};
  };

  DeviceReading answer(DeviceWatcher& watcher, const Request& request);
  Result<rdma_netlink::DeviceInfo> info() override;
  Result<rdma_netlink::Usage> usage() override { return rdma_netlink::usage(index_); }
  Result<PortCounters> port_counters(std::uint32_t port) override { return rdma_netlink::port_counters(index_, port); }
  PortCounters device_counters() override;
  std::optional<std::uint32_t> packets_sent() override;
  KnownQps known_qps(std::size_t most) override;
  std::uint8_t longest_ack_timeout() override;
  void await_kprobes() override;
  Result<std::vector<rdma_netlink::Qp>> ask_for(std::span<const std::uint32_t> numbers) override;
  Result<> dump(const QpBatch& batch) override { return rdma_netlink::qps(index_, batch); }
  bool kernel_guards_queries() override { return rdma_netlink::kernel_guards_qp_queries(); }
  bool is_quiet() override;
  Nanos now() override;
  Nanos spend(Query query, std::size_t count) override;
  void hold_back(Delay why, Nanos duration) override;
  void heard_peers(Nanos since) override;
  std::optional<std::uint32_t> keep_failures(std::uint32_t total) override;
  void yield(Event event) override;
  void read_ports(std::unique_lock<std::mutex>& lock);
  // The ports are read meanwhile. True if it was woken.
  bool rest(std::unique_lock<std::mutex>& lock, Nanos until, const std::function<bool()>& wakes = {});

  const std::uint32_t index_;
  const std::shared_ptr<QueryGate> gate_;
  PortReader port_reader_;
  std::uint32_t ports_ = 0;
  std::optional<std::uint32_t> failures_;
  std::mutex mutex_;
  std::condition_variable changed_;
  Mail mail_;
  std::deque<Request> requests_;
  std::string name_;
  PortSchedule schedule_;
  Nanos rescheduled_ = 0;
  Nanos reads_ports_since_ = kLatestTime;
  KnownQps known_;
  std::vector<std::uint32_t> awaiting_data_;
  std::uint8_t longest_ack_timeout_ = 0;
  std::optional<std::int64_t> abilities_;
  Nanos disturbed_ = -kLatestTime;
  Nanos heard_until_ = 0;
  Nanos awaited_ = kLatestTime;
  Nanos alive_until_;
  bool stopping_ = false;
};

}  // namespace cmwatch
