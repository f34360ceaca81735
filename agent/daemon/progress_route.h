// GET /progress?job=NAME. Those who ask about one job at one time share a sampling.
#pragma once

#include "agent/daemon/progress_sampler.h"
#include "exporters/http/http_server.h"

namespace cmwatch {

HttpRoute progress_route(ProgressSources sources, bool is_open);

}  // namespace cmwatch
