// The prober's pages: the engine behind blackbox_exporter's multi-target pattern. See docs/prober.md.
#pragma once

#include "agent/daemon/config.h"
#include "agent/prober/service.h"

namespace cmwatch::prober {

// Both must outlive the server that gets these.
std::vector<HttpRoute> routes(const ProberConfig& config, Service& service);

}  // namespace cmwatch::prober
