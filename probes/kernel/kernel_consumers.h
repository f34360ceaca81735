// What people call a kernel connection: the NVMe controller or the NFS mount that has its server's address.
#pragma once

#include <map>
#include <set>
#include <string>

#include "probes/events/event.h"

namespace cmwatch::kernel {

class KernelConsumers {
 public:
  // Init's mounts, because a unit's or a container's own table lacks some.
  explicit KernelConsumers(std::string controllers = "/sys/class/nvme", std::string mounts = "/proc/1/mounts")
      : controllers_(std::move(controllers)), mounts_(std::move(mounts)) {}

  // "nvme0" or "nfs:/data". Those that share a server cannot be told apart: "nvme0|nvme1". Empty if there is none.
  std::string name_of(const std::string& destination, Nanos now);

 private:
  void read();
  void add(std::string_view address, std::string_view port, std::string name);

  std::string controllers_;
  std::string mounts_;
  std::map<std::string, std::set<std::string>> names_;  // by server
  std::set<std::string> sought_;                        // each costs at most one reading in a second
  Nanos sought_until_ = 0;
};

}  // namespace cmwatch::kernel
