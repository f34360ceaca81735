// The processes that have an RDMA device open.
#pragma once

#include <vector>

#include "probes/common/procfs.h"

namespace cmwatch::kernel {

// Of any device, if `device` is empty. It reads every process's descriptors.
std::vector<ProcessIdentity> holders_of(const std::string& device);

}  // namespace cmwatch::kernel
