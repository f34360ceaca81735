#include "probes/kernel/device_names.h"

#include <arpa/inet.h>
#include <sys/stat.h>

#include <algorithm>
#include <filesystem>

#include "probes/common/files.h"
#include "probes/kernel/rdma_netlink.h"

namespace cmwatch::kernel {
namespace {

// Those of devices that have moved to another network namespace are kept, since they cannot be learnt again.
constexpr std::size_t kMaxAddresses = 4096;
constexpr const char* kDevices = "/sys/class/infiniband/";

}  // namespace

bool DeviceNames::has_new_devices() {
  decltype(present_) devices;
  for (const std::string& device : list_directory(kDevices)) {
    struct stat info {};
    if (::stat((kDevices + device + "/ports").c_str(), &info) == 0) devices.emplace(device, info.st_ino);
  }
  const bool only_removals = std::includes(present_.begin(), present_.end(), devices.begin(), devices.end());
  present_ = std::move(devices);
  return !only_removals;
}

void DeviceNames::learn(const std::function<void()>& drain) {
  if (by_address_.size() > kMaxAddresses) *this = {};
  by_index_ = rdma_netlink::devices().value_or({});
  std::set<std::string> learnt;
  for (const auto& [index, device] : by_index_) {
    const std::string ports = kDevices + device + "/ports/";
    const auto numbers = list_directory(ports);
    if (numbers.empty() || !path_exists(ports + numbers.front() + "/gids/0")) continue;
    std::error_code no_bus;
    const auto function = std::filesystem::read_symlink(kDevices + device + "/device", no_bus);
    if (!no_bus) by_bus_address_[function.filename()] = {device, index};
    being_read_ = {device, index};
    read_line(ports + numbers.front() + "/gids/0");
    drain();
    learnt.insert(device);
  }
  being_read_.reset();
  // A device that is still being registered is new again at the next look.
  std::erase_if(present_, [&](const auto& device) { return !learnt.contains(device.first); });
}

void DeviceNames::looked_up(std::uint64_t address) {
  if (being_read_) by_address_[address] = *being_read_;
}

void DeviceNames::removed(const std::string& device) {
  std::erase_if(present_, [&](const auto& known) { return known.first == device; });
  // Its QPs are destroyed after this, so their records still need the index. A new device may reuse the address.
  for (auto& [address, known] : by_address_) {
    if (known.name == device) known.name.clear();
  }
}

const DeviceNames::Device* DeviceNames::device_of(const signals::Hit& hit) const {
  if (const auto known = by_address_.find(hit.device_address); known != by_address_.end()) return &known->second;
  const auto known = by_bus_address_.find(hit.bus_address);
  return known != by_bus_address_.end() ? &known->second : nullptr;
}

const DeviceNames::Gid* DeviceNames::gid_of(std::uint32_t index, std::uint8_t port, std::uint8_t gid_index) {
  const auto device = by_index_.find(index);
  if (device == by_index_.end()) return nullptr;
  const auto [known, fresh] = gids_.try_emplace({index, port, gid_index});
  if (!fresh) return &known->second;
  const std::string directory = kDevices + device->second + "/ports/" + std::to_string(std::max<int>(port, 1));
  const std::string entry = std::to_string(gid_index);
  std::array<std::uint8_t, 16> gid{};
  if (::inet_pton(AF_INET6, read_line(directory + "/gids/" + entry).c_str(), gid.data()) == 1)
    known->second.address = SocketAddress::of_gid(gid);
  if (const std::string type = read_line(directory + "/gid_attrs/types/" + entry); !type.empty()) {
    const bool infiniband = read_line(directory + "/link_layer") == "InfiniBand";
    known->second.type = infiniband ? GidType::ib : type.ends_with("v2") ? GidType::v2 : GidType::v1;
  }
  return &known->second;
}

bool DeviceNames::complete(signals::Hit& hit) {
  auto* move = hit.event.payload.as<QpMoved>();
  auto* destroyed = hit.event.payload.as<QpDestroyed>();
  if (hit.device_address != 0 || !hit.bus_address.empty()) {
    const Device* device = device_of(hit);
    if (device == nullptr) return move == nullptr && destroyed == nullptr;
    if (move != nullptr) move->device_index = device->index;
    if (destroyed != nullptr) destroyed->device_index = device->index;
    if (move == nullptr && destroyed == nullptr) hit.event.device = device->name;
  }
  has_8_bit_ports_ = hit.has_8_bit_ports.value_or(has_8_bit_ports_);
  if (has_8_bit_ports_) hit.setup = hit.setup_with_8_bit_ports.value_or(hit.setup);
  if (move == nullptr || (move->remote == 0 && !hit.setup.devx && !hit.setup.ack_timeout)) return true;
  if (const Gid* gid = hit.setup.gid_index ? gid_of(move->device_index, hit.port, *hit.setup.gid_index) : nullptr) {
    hit.event.source = gid->address;
    hit.setup.gid_type = gid->type;
  }
  move->setup = hit.setup;
  return true;
}

}  // namespace cmwatch::kernel
