// The host's devices. A device is its netlink index, and its name is a label that can change.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "probes/events/name.h"
#include "probes/events/names.h"

namespace cmwatch {

class DeviceRegistry {
 public:
  static constexpr std::size_t kMaxDevices = 1024;

  struct Gid {
    GidType type = GidType::ib;
    std::string address{};
  };
  struct Present {
    std::string firmware;
    bool is_virtual = false;
    std::map<std::pair<std::uint8_t, int>, Gid> gids{};  // by port and index
  };
  using Devices = std::map<Name, Present>;

  void seen(const Name& name, Present device) {
    if (const Present* known = find(name)) device.gids = known->gids;
    if (present_.size() < kMaxDevices) present_[name] = std::move(device);
  }
  Present* find(const Name& name) {
    const auto device = present_.find(name);
    return device != present_.end() ? &device->second : nullptr;
  }
  void gone(const Name& name) { present_.erase(name); }
  const Devices& present() const { return present_; }
  bool is_virtual(const Name& name) const { return is(name, true); }
  bool is_physical(const Name& name) const { return is(name, false); }
  // For kernel events that name no device: the host's only one, or none.
  Name sole_device() const { return present_.size() == 1 ? present_.begin()->first : Name(); }

  // Returns the name that the device had, if that was another.
  std::optional<Name> name_index(std::uint32_t index, const Name& name) {
    if (names_.size() >= kMaxDevices && !names_.contains(index)) names_.erase(names_.begin());  // indices only grow
    Name before = std::exchange(names_[index], name);
    return before.empty() || before == name ? std::nullopt : std::optional(std::move(before));
  }
  // Empty if unknown.
  const Name& name_of(std::uint32_t index) const {
    static const Name kNone;
    const auto known = names_.find(index);
    return known != names_.end() ? known->second : kNone;
  }

 private:
  bool is(const Name& name, bool is_virtual) const {
    const auto device = present_.find(name);
    return device != present_.end() && device->second.is_virtual == is_virtual;
  }

  Devices present_;
  std::map<std::uint32_t, Name> names_;
};

}  // namespace cmwatch
