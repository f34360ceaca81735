// Which device a kernel record is about. Records give an address, a bus address or netlink's index, and never a name.
#pragma once

#include <functional>
#include <map>
#include <set>

#include "probes/signals/signal.h"

namespace cmwatch::kernel {

class DeviceNames {
 public:
  // Whether a device has come since the last call of learn().
  bool has_new_devices();
  // A record gives only its device's address, and the offset of the name differs between builds. Reading a GID from
  // sysfs passes that address to a function that a kprobe can watch, and is answered from the kernel's cache.
  // `drain` must pass that kprobe's hits to looked_up().
  void learn(const std::function<void()>& drain);
  void looked_up(std::uint64_t address);
  void removed(const std::string& device);
  void forget_gids() { gids_.clear(); }

  // Gives the hit's event its device, and a connecting QP its own address. False if it is of no known device.
  bool complete(signals::Hit& hit);

 private:
  struct Device {
    std::string name;
    std::uint32_t index = 0;
  };
  struct Gid {
    SocketAddress address;
    std::optional<GidType> type;
  };

  const Device* device_of(const signals::Hit& hit) const;
  const Gid* gid_of(std::uint32_t index, std::uint8_t port, std::uint8_t gid_index);

  std::set<std::pair<std::string, std::uint64_t>> present_;  // name and sysfs inode
  std::map<std::uint64_t, Device> by_address_;
  std::map<std::string, Device> by_bus_address_;
  std::map<std::uint32_t, std::string> by_index_;
  std::optional<Device> being_read_;
  std::map<std::tuple<std::uint32_t, std::uint8_t, std::uint8_t>, Gid> gids_;
  bool has_8_bit_ports_ = false;
};

}  // namespace cmwatch::kernel
