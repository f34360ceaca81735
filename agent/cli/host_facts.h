// What a vendor asks for first: versions, ports, GIDs and counters.
#pragma once

#include <nlohmann/json_fwd.hpp>

namespace cmwatch {

// Some of these files are firmware commands. A device that has not answered within 10 s gets an "error".
nlohmann::json host_facts();

}  // namespace cmwatch
