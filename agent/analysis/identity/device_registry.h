// The host's devices. A device is its netlink index, and its name is a label that can change.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <string>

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
  template <typename Names>
  std::size_t virtual_among(const Names& names) const {
    return static_cast<std::size_t>(std::ranges::count_if(names, [&](const auto& name) { return is_virtual(name); }));
  }
  // For kernel events that name no device: the host's only one, or none.
  Name sole_device() const { return present_.size() == 1 ? present_.begin()->first : Name(); }

  // Returns the name that the device had, if that was another.
  std::optional<Name> name_index(std::uint32_t index, const Name& name);
  // Empty if unknown.
  const Name& name_of(std::uint32_t index) const;

 private:
  bool is(const Name& name, bool is_virtual) const {
    const auto device = present_.find(name);
    return device != present_.end() && device->second.is_virtual == is_virtual;
  }

  Devices present_;
  std::map<std::uint32_t, Name> names_;
};

}  // namespace cmwatch
