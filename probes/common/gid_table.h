// A port's table of GIDs, from sysfs. The kernel answers from its cache, and shows the reader's namespace.
#pragma once

#include <string>
#include <vector>

namespace cmwatch {

struct GidEntry {
  int index = 0;
  std::string type;       // "ib", "v1" or "v2"
  std::string address;    // an IPv4 address where it maps one
  std::string interface;  // empty on InfiniBand
};

// Those that are in use. `port` is a directory such as /sys/class/infiniband/mlx5_0/ports/1.
std::vector<GidEntry> read_gid_table(const std::string& port);

}  // namespace cmwatch
