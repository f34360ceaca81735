// Tells a scheduler of the node's health. Neither ever undoes what somebody else has done.
#pragma once

#include "agent/health/node_health.h"
#include "probes/common/result.h"

namespace cmwatch {

// Each returns what it did or, in a dry run, would do.
Result<std::string> tell_slurm(const NodeHealth& node, bool dry_run);
Result<std::string> tell_kubernetes(const NodeHealth& node, bool dry_run);

}  // namespace cmwatch
