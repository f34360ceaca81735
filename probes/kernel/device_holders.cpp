#include "probes/kernel/device_holders.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "probes/common/files.h"
#include "probes/events/text.h"

namespace cmwatch::kernel {
namespace {

bool opens_device(const std::string& descriptor, const std::string& device) {
  std::array<char, 128> target;
  const ssize_t size = ::readlink(descriptor.c_str(), target.data(), target.size());
  if (size <= 0) return false;
  const auto node = until_any(after({target.data(), static_cast<std::size_t>(size)}, "/dev/infiniband/"), " ");
  if (!node.starts_with("uverbs")) return false;
  // The removal deletes the node's sysfs entry before it begins to wait.
  const std::string owner = read_line(fmt::format("/sys/class/infiniband_verbs/{}/ibdev", node));
  return device.empty() || owner.empty() || owner == device;
}

}  // namespace

std::vector<ProcessIdentity> holders_of(const std::string& device) {
  std::vector<ProcessIdentity> holders;
  for (const std::string& entry : list_directory("/proc")) {
    const auto pid = leading_number<std::uint32_t>(entry);
    if (!pid) continue;
    const std::string directory = "/proc/" + entry + "/fd/";
    const auto open = list_directory(directory);
    if (std::any_of(open.begin(), open.end(), [&](const auto& fd) { return opens_device(directory + fd, device); })) {
      holders.push_back(identify_thread(*pid).value_or(ProcessIdentity{.pid = *pid}));
    }
  }
  return holders;
}

}  // namespace cmwatch::kernel
