// Whether each port is up, from the kernel's events, from netlink and from what devices tell applications.
#pragma once

#include "agent/analysis/port/link_quality.h"

namespace cmwatch {

class PortTracker {
 public:
  // `is_in_use` says whether a device has connections or QPs.
  PortTracker(Ledger& ledger, std::function<bool(const Name&)> is_in_use)
      : ledger_(ledger), is_in_use_(std::move(is_in_use)) {}

  void consume(const Event& event);
  void port_event(const Event& event, const PortEvent& change);
  void send_completed(const Subject& subject, WcStatus status);
  // A user has connected a QP there. Of several ports, it is not known on which.
  void note_use(const Name& device);
  void advance();
  bool waits_for_time() const { return waiting_; }
  void rename_device(const Name& from, const Name& to);
  void clear() { devices_.clear(); }
  void booted(Nanos time) { booted_ = time; }
  // Whether we know that no job or storage client has used the device.
  bool is_unused(const Name& device) const;
  bool any_listed() const { return any_listed_; }
  bool has_several_ports(const Name& device) const {
    const auto known = devices_.find(device);
    return known != devices_.end() && known->second.ports.size() > 1;
  }
  void describe(Snapshot& snapshot) const;

 private:
  struct Port {
    std::optional<bool> up{};
    bool was_up = false;    // a port that nobody cabled is no fault
    bool was_used = false;  // since the boot
    bool is_out = false;    // it is down, and that is a fault
    std::optional<PortRole> role{};
    std::string undecided{};  // how we know that it went down, until we know whether that matters
    Nanos changed = 0;
    std::optional<Nanos> came_up{};  // for the first time, where we saw that
    PortKnown known{};
    Nanos missed_since = 0;  // it is needed, and has not been up since
    LinkQuality quality{};
  };
  struct Device {
    std::map<std::uint8_t, Port> ports;
    std::optional<Nanos> added{};  // where we saw that
    Nanos last_fatal = 0;
  };

  Device* device_of(const Subject& subject);
  void set_state(const Subject& subject, Port& port, bool up, const std::string& how_known);
  bool matters(const Subject& subject, const Port& port) const;
  void lack_manager(const Subject& subject, Port& port);
  void decide(const Subject& subject, Port& port, bool in_use);
  void end_outage(const Subject& subject, Port& port, const std::string& ending);
  void listed(const Event& event, const PortListed& state);
  void know(const Event& event, const PortKnown& known);
  void sampled(const Event& event, const LinkSampled& sample);
  void miss(const Subject& subject, Port& port);
  void open_outage(const Subject& subject, Port& port, const std::string& what, const std::string& how_known);
  bool is_booting() const;
  void forget(const Event& event);

  Ledger& ledger_;
  std::function<bool(const Name&)> is_in_use_;
  std::map<Name, Device> devices_;
  std::optional<Nanos> booted_;
  bool waiting_ = false;
  bool any_listed_ = false;
};

}  // namespace cmwatch
