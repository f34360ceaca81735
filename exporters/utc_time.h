// Wall-clock times as text.
#pragma once

#include <string>

#include "probes/events/event.h"

namespace cmwatch {

// "2026-12-25T02:32:16.834Z"
std::string format_utc(Nanos wall);

}  // namespace cmwatch
