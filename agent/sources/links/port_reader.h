// The state and the link of each port. Both are firmware commands on some adapters, so they are asked for inside the
// budget, and the state only when events cannot tell.
#pragma once

#include "agent/sources/links/link_counters.h"
#include "agent/sources/qps/query_gate.h"

namespace cmwatch {

// From the interface's directory in sysfs.
PortRole role_of_interface(const std::string& directory);

std::string port_directory(const std::string& device, int port, const std::string& classes = "/sys/class");

struct PortSchedule {
  bool is_seen = false;  // in sysfs, which says what kind of device it is
  bool is_virtual = false;
  bool hears_events = false;
  bool is_wanted = true;
  bool forgets_links = false;
  bool is_down_infiniband = false;
  Nanos listed = 0;
  Nanos next_sample = kLatestTime;

  Nanos next_listing() const;
  Nanos due() const { return is_seen ? std::min(next_listing(), next_sample) : kLatestTime; }
  // Returns what is due now, and leaves what is due next.
  struct Work {
    bool lists, is_wanted, samples, forgets_links;
  };
  Work take(Nanos now);
};

class PortReader {
 public:
  // Without a gate, only the state is read.
  PortReader(std::uint32_t index, std::shared_ptr<QueryGate> gate) : index_(index), gate_(std::move(gate)) {}

  // False if the listing has to wait for the budget.
  bool read(const std::string& device, PortSchedule::Work work, const EventSink& sink);
  bool is_down_infiniband() const { return is_down_infiniband_; }

 private:
  struct Link {
    LinkLevels levels{};
    Nanos told_until = kLatestTime;  // a sample that shows nothing is left out of the recording after this
  };

  bool list(const std::string& name, bool is_wanted, const EventSink& sink);
  void sample(const std::string& name, const EventSink& sink);

  const std::uint32_t index_;
  const std::shared_ptr<QueryGate> gate_;
  Nanos listed_ = 0;
  std::vector<PortListed> ports_;
  std::map<std::uint8_t, Link> links_;
  bool is_down_infiniband_ = false;
};

}  // namespace cmwatch
