#include "probes/engine/device.h"

#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/stat.h>

#include <mutex>

#include "probes/engine/system.h"

namespace cmwatch::engine {
namespace {

std::optional<ino_t> inode_of(const char* path) {
  struct stat status {};
  return stat(path, &status) == 0 ? std::optional(status.st_ino) : std::nullopt;
}

bool same_file(int one, int other) {
  struct stat first {};
  struct stat second {};
  return fstat(one, &first) == 0 && fstat(other, &second) == 0 && first.st_dev == second.st_dev &&
         first.st_ino == second.st_ino;
}

}  // namespace

void watch_readable(int epoll, int fd) {
  epoll_event event{.events = EPOLLIN, .data = {.fd = fd}};
  if (epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event) != 0) throw_errno("cannot watch a descriptor");
}

Device::Device(ibv_context* cm_context)
    : context_(require(ibv_open_device(cm_context->device), "cannot open the RDMA device")),
      protection_domain_(require(ibv_alloc_pd(context()), "cannot allocate a protection domain")),
      completions_(require(ibv_create_comp_channel(context()), "cannot create a completion channel")),
      sysfs_inode_(inode_of(context_->device->dev_path)),
      cm_command_fd_(cm_context->cmd_fd),
      cm_async_fd_(cm_context->async_fd) {
  if (const int error = ibv_query_device(context(), &limits_)) throw_errno("cannot query the RDMA device", error);
  make_non_blocking(context_->async_fd);
  make_non_blocking(completions_->fd);
}

bool Device::present() const { return inode_of(context_->device->dev_path) == sysfs_inode_; }

void Device::release_cm_context() const {
  if (!same_file(cm_command_fd_, context_->cmd_fd)) return;  // librdmacm has closed it
  // The numbers stay open, because librdmacm closes them once it finds another device.
  const UniqueFd null(::open("/dev/null", O_RDWR | O_CLOEXEC));
  for (const int fd : {cm_command_fd_, cm_async_fd_}) dup3(null.get(), fd, O_CLOEXEC);
}

std::shared_ptr<Device> DeviceTable::find(const ibv_device* device) const {
  for (const auto& known : devices_) {
    if (known->context()->device == device) return known;
  }
  return nullptr;
}

std::shared_ptr<Device> DeviceTable::open(ibv_context* cm_context) {
  {
    const std::shared_lock lock(mutex_);
    if (auto known = find(cm_context->device)) return known;
  }
  auto device = std::make_shared<Device>(cm_context);
  const std::lock_guard lock(mutex_);
  if (auto known = find(cm_context->device)) return known;
  watch_readable(epoll_, device->context()->async_fd);
  watch_readable(epoll_, device->completions()->fd);
  devices_.push_back(device);
  return device;
}

std::vector<std::shared_ptr<Device>> DeviceTable::all() const {
  const std::shared_lock lock(mutex_);
  return devices_;
}

void DeviceTable::remove(const std::shared_ptr<Device>& device) {
  epoll_ctl(epoll_, EPOLL_CTL_DEL, device->context()->async_fd, nullptr);
  epoll_ctl(epoll_, EPOLL_CTL_DEL, device->completions()->fd, nullptr);
  const std::lock_guard lock(mutex_);
  std::erase(devices_, device);
}

}  // namespace cmwatch::engine
