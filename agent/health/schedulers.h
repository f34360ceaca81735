// Tells a scheduler of the node's health. Neither ever undoes what somebody else has done.
#pragma once

#include "agent/health/node_health.h"
#include "probes/common/result.h"

#define CMWATCH_LIFTERS(X) X(cmwatch) X(nhc) X(person)

namespace cmwatch {

CMWATCH_NAMED_ENUM(Lifter, CMWATCH_LIFTERS);

// NHC resumes a node whenever all of its checks pass. So after a failure, which the file `mark` remembers, the node
// fails until it is known to be well again.
NodeHealth as_nhc_must_see(NodeHealth node, const std::string& mark, bool dry_run);

// Each returns what it did or, in a dry run, would do.
Result<std::string> tell_slurm(const NodeHealth& node, Lifter lifter, bool dry_run);
Result<std::string> tell_kubernetes(const NodeHealth& node, bool dry_run);

}  // namespace cmwatch
