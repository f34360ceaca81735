// The shim needs nothing but libc, so that a shell or a launcher under LD_PRELOAD pays nothing.
#pragma once

#include <atomic>

#include "probes/preload/hooks.h"

#define CMWATCH_INTERPOSE extern "C" __attribute__((visibility("default")))

namespace cmwatch::preload {

// Null until a CM call has loaded the probe.
const Hooks* loaded_probe();

}  // namespace cmwatch::preload
