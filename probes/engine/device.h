// The devices that the engine's connections use.
#pragma once

#include <infiniband/verbs.h>
#include <sys/types.h>

#include <memory>
#include <optional>
#include <shared_mutex>
#include <string>
#include <vector>

#include "probes/common/handle.h"

namespace cmwatch::engine {

// A verbs context of our own. librdmacm's is shared by the whole process: reading its events would take them from
// their owners, and librdmacm closes it when it sees fit.
class Device {
 public:
  explicit Device(ibv_context* cm_context);

  ibv_context* context() const { return context_.get(); }
  ibv_pd* protection_domain() const { return protection_domain_.get(); }
  ibv_comp_channel* completions() const { return completions_.get(); }
  const ibv_device_attr& limits() const { return limits_; }

  bool present() const;
  // A removal waits until every context is closed, and librdmacm never closes that of the last device.
  void release_cm_context() const;

 private:
  Handle<ibv_context, ibv_close_device> context_;
  Handle<ibv_pd, ibv_dealloc_pd> protection_domain_;
  Handle<ibv_comp_channel, ibv_destroy_comp_channel> completions_;
  ibv_device_attr limits_{};
  std::optional<ino_t> sysfs_inode_;  // the path alone may pass to the next device
  int cm_command_fd_;
  int cm_async_fd_;
};

// Written only when a device is first used and when it is removed.
class DeviceTable {
 public:
  // Each device's two descriptors are in `epoll` for as long as it is in the table.
  explicit DeviceTable(int epoll) : epoll_(epoll) {}

  std::shared_ptr<Device> open(ibv_context* cm_context);
  std::vector<std::shared_ptr<Device>> all() const;
  void remove(const std::shared_ptr<Device>& device);

 private:
  std::shared_ptr<Device> find(const ibv_device* device) const;

  int epoll_;
  mutable std::shared_mutex mutex_;
  std::vector<std::shared_ptr<Device>> devices_;
};

void watch_readable(int epoll, int fd);

}  // namespace cmwatch::engine
