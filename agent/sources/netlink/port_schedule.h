// The state of each port. That is a firmware command on some adapters, so it is asked only when events cannot tell.
#pragma once

#include <set>

#include "agent/sources/host_source.h"
#include "agent/sources/netlink/inventory_worker.h"
#include "agent/sources/qps/query_gate.h"

namespace cmwatch {

// From the interface's directory in sysfs.
PortRole role_of_interface(const std::string& directory);

std::string port_directory(const std::string& device, int port, const std::string& classes = "/sys/class");

class PortSchedule final : public HostSource {
 public:
  explicit PortSchedule(std::shared_ptr<QueryGates> gates);

  void poll(Nanos now, const EventSink& sink) override;
  void notice(const Event& event) override;

 private:
  class Lister;

  std::shared_ptr<Lister> lister_;  // shared with the worker's thread
  InventoryWorker worker_;
  std::set<std::pair<std::string, int>> down_;  // of InfiniBand
  bool hears_events_ = false;
  Nanos last_ = 0;
};

}  // namespace cmwatch
