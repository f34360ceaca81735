// The state and the link of each port. Both are firmware commands on some adapters, so they are asked for inside the
// budget, the state only when events cannot tell, and by one poller for each adapter: one that hangs hides no other.
#pragma once

#include <set>

#include "agent/sources/devices/inventory_worker.h"
#include "agent/sources/host_source.h"
#include "agent/sources/qps/query_gate.h"

namespace cmwatch {

// From the interface's directory in sysfs.
PortRole role_of_interface(const std::string& directory);

std::string port_directory(const std::string& device, int port, const std::string& classes = "/sys/class");

class PortPollers final : public HostSource {
 public:
  explicit PortPollers(std::shared_ptr<QueryGates> gates) : gates_(std::move(gates)) {}

  void poll(Nanos now, const EventSink& sink) override;
  void notice(const Event& event) override;

 private:
  struct Round;
  struct Poller {
    explicit Poller(std::shared_ptr<QueryGates> gates);

    std::shared_ptr<Round> round;  // the worker's, while it is busy
    InventoryWorker worker;
    std::set<std::string> devices;
    std::set<std::string> due;
    bool forgets_links = false;
    Nanos listed = 0;
    Nanos next_sample = 0;
  };

  // The empty name stands for every device.
  void want(const std::string& device);
  void start(Poller& poller, bool is_virtual, Nanos now) const;

  const std::shared_ptr<QueryGates> gates_;
  std::map<std::string, Poller> pollers_;  // by device; all virtual functions share the one without a name
  bool hears_events_ = false;
};

}  // namespace cmwatch
