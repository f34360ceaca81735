// Samples the link of each physical port that is up, inside the budget, on a thread that may wait for firmware.
#pragma once

#include "agent/sources/host_source.h"
#include "agent/sources/links/link_counters.h"
#include "agent/sources/netlink/inventory_worker.h"
#include "agent/sources/qps/query_gate.h"

namespace cmwatch {

class LinkSchedule final : public HostSource {
 public:
  explicit LinkSchedule(std::shared_ptr<QueryGates> gates);

  void poll(Nanos now, const EventSink& sink) override;
  void notice(const Event& event) override;

 private:
  using PortKey = std::pair<std::string, std::uint8_t>;
  struct Port {
    std::uint32_t device_index = 0;
    LinkLevels levels{};
    Nanos told_until = kLatestTime;  // a sample that shows nothing is left out of the recording after this
  };
  struct Round {
    std::shared_ptr<QueryGates> gates;
    std::map<PortKey, Port> ports{};  // the worker's, while it is busy

    void sample(const EventSink& sink);
  };

  std::shared_ptr<Round> round_;
  InventoryWorker worker_;
  std::map<std::string, std::uint32_t> indices_;
  std::map<std::string, bool> is_virtual_;
  std::map<PortKey, bool> is_up_;
  Nanos next_ = 0;
  bool changed_ = false;
};

}  // namespace cmwatch
