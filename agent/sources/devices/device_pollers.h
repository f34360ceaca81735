// Gives each device a worker, tells it what the other sources have seen, and passes on what it finds.
#pragma once

#include <set>

#include "agent/sources/checkpoint.h"
#include "agent/sources/devices/device_worker.h"
#include "agent/sources/host_source.h"

namespace cmwatch {

struct PollerOptions {
  std::string run_directory;
  std::size_t max_devices = 0;
  std::size_t max_qps = 0;
  std::function<bool(const SocketAddress& peer)> has_failed;
  std::function<void(const std::string& device, Query, double count)> spent;
  std::function<void(const std::string& device, Delay, double seconds)> held_back;
};

class DevicePollers final : public HostSource {
 public:
  DevicePollers(PollerOptions options, DiskWorker& disk, std::shared_ptr<QueryGates> gates)
      : options_(std::move(options)),
        disk_(disk),
        gates_(std::move(gates)),
        failures_(load_qp_checkpoint(options_.run_directory).value_or({})) {}
  ~DevicePollers() override;

  void poll(Nanos now, const EventSink& sink) override;
  void notice(const Event& event) override;
  void finish(const EventSink& sink) override;
  // For any thread. Null if the device is not watched.
  std::shared_ptr<DeviceWorker> worker_of(const std::string& device) const;

 private:
  struct Device {
    std::string name{};  // empty until netlink has listed it
    bool present = true;
    bool begun = false;
    bool has_thread = false;
    bool watched = false;                    // its counters and QPs too
    std::shared_ptr<DeviceWorker> worker{};  // shared with its thread, which may never return
    std::optional<Event> watch{};            // the worker's latest word on what it sees
    bool hanging = false;
    Nanos last_errors = -kLatestTime;
    std::optional<Nanos> errors_elsewhere{};  // the first since it was last seen to work
  };

  Device* device_at(std::uint32_t index);
  void follow_qps(const Event& event);
  void notice_disturbance(const Event& event);
  void notice_ports(const Event& event);
  // The empty name stands for every device.
  void reschedule(const std::string& name, bool is_wanted, bool forgets_links = false);
  void poll_ports(Nanos now, const EventSink& sink);
  bool is_virtual(const Device& device) const { return seen_.contains(device.name) && seen_.at(device.name); }
  void name_worker(const Device& device);
  std::string label_of(const Device& device);
  void begin(std::uint32_t index, Device& device, Nanos now, const EventSink& sink);
  void collect(std::uint32_t index, Device& device, Nanos now, const EventSink& sink);

  const PollerOptions options_;
  DiskWorker& disk_;
  const std::shared_ptr<QueryGates> gates_;
  QpCheckpoint failures_;
  std::map<std::uint32_t, Device> devices_;
  mutable std::mutex names_mutex_;
  std::map<std::string, std::weak_ptr<DeviceWorker>> named_workers_;
  std::map<std::string, bool> seen_;                          // in sysfs, and whether each is virtual
  std::shared_ptr<bool> sharing_ = std::make_shared<bool>();  // the thread that the others share holds it too
  std::map<std::string, Nanos> disturbed_;                    // by name; an event that names no device is under ""
  std::set<std::string> labels_;
  std::int64_t abilities_ = 0;  // of the kprobes
  Nanos kernel_time_ = 0;
  Nanos ports_polled_ = 0;
  bool inventory_due_ = false;
  bool hears_port_events_ = false;
  bool ports_hang_ = false;
};

}  // namespace cmwatch
