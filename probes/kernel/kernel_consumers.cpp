#include "probes/kernel/kernel_consumers.h"

#include <netdb.h>

#include "probes/common/files.h"
#include "probes/events/address.h"
#include "probes/events/text.h"

namespace cmwatch::kernel {
namespace {

// A server's peers are all different, and none of them has a name.
constexpr std::size_t kReadingsPerSecond = 4;
constexpr std::size_t kMaxNames = 3;
constexpr std::size_t kLargestMountTable = std::size_t{16} << 20U;

std::string_view option(std::string_view options, std::string_view key) {
  while (!options.empty()) {
    std::string_view value = take_until(options, ',');
    if (take_until(value, '=') == key) return value;
  }
  return {};
}

}  // namespace

std::string KernelConsumers::name_of(const std::string& destination, Nanos now) {
  if (now >= sought_until_) {
    sought_.clear();
    sought_until_ = now + kSecond;
  }
  if (sought_.size() < kReadingsPerSecond && sought_.insert(destination).second) read();
  const auto found = names_.find(destination);
  if (found == names_.end()) return {};
  std::string text;
  std::size_t count = 0;
  for (const std::string& name : found->second) {
    if (++count > kMaxNames) return text + "|...";
    text += (text.empty() ? "" : "|") + name;
  }
  return text;
}

void KernelConsumers::read() {
  names_.clear();
  for (const std::string& controller : list_directory(controllers_)) {
    const std::string path = controllers_ + "/" + controller;
    if (read_line(path + "/transport") != "rdma") continue;
    const std::string options = read_line(path + "/address");
    add(option(options, "traddr"), option(options, "trsvcid"), controller);
  }
  const std::string mounts = read_file(mounts_, kLargestMountTable).value_or({});
  for (std::string_view rest = mounts; !rest.empty();) {
    std::string_view line = take_until(rest, '\n');
    take_until(line, ' ');
    const std::string_view place = take_until(line, ' ');
    const std::string_view type = take_until(line, ' ');
    const std::string_view options = take_until(line, ' ');
    if (type.starts_with("nfs") && option(options, "proto").starts_with("rdma"))
      add(option(options, "addr"), option(options, "port"), "nfs:" + std::string(place));
  }
}

// The address stands as its user typed it.
void KernelConsumers::add(std::string_view address, std::string_view port, std::string name) {
  addrinfo hints{};
  hints.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV;
  addrinfo* first = nullptr;
  if (getaddrinfo(std::string(until_any(address, "%")).c_str(), std::string(port).c_str(), &hints, &first) != 0) return;
  AddressText server{};
  format_address(Handle<addrinfo, freeaddrinfo>(first)->ai_addr, server);
  names_[server.data()].insert(std::move(name));
}

}  // namespace cmwatch::kernel
