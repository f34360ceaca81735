// babeltrace2 refuses a whole trace for one cut or damaged packet. This makes a copy that it accepts.
#pragma once

#include <string>
#include <vector>

namespace cmwatch {

// Copies the metadata and every sound LTTng packet of `trace` into `copy`. Returns what was left out, file by file.
std::vector<std::string> salvage_trace(const std::string& trace, const std::string& copy);

}  // namespace cmwatch
