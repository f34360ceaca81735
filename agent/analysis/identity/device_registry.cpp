#include "agent/analysis/identity/device_registry.h"

#include <utility>

namespace cmwatch {

std::optional<Name> DeviceRegistry::name_index(std::uint32_t index, const Name& name) {
  if (names_.size() >= kMaxDevices && !names_.contains(index)) names_.erase(names_.begin());  // indices only grow
  Name before = std::exchange(names_[index], name);
  return before.empty() || before == name ? std::nullopt : std::optional(std::move(before));
}

const Name& DeviceRegistry::name_of(std::uint32_t index) const {
  static const Name kNone;
  const auto known = names_.find(index);
  return known != names_.end() ? known->second : kNone;
}

}  // namespace cmwatch
