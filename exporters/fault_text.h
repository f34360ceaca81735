// A fault in words and as JSON, the same in the log, in `status` and in reports.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include "agent/model/fault.h"

namespace cmwatch {

// "local_device (sends_stuck)", or "peer_or_path (silent, suspected)".
std::string describe_verdict(const Fault& fault);
// "ucmatose[184], ucmatose[185] and 12 more"; empty if none is known.
std::string describe_owners(const Fault& fault);
// "42 destroy_timeout, 3 abandoned"; empty if there are none.
std::string describe_effects(const std::map<FindingKind, std::uint64_t>& effects);
// "gpu-017 mlx5_3, 192.0.2.9"; empty if there are none.
std::string describe_culprits(const std::vector<Culprit>& culprits);
nlohmann::ordered_json culprits_json(const std::vector<Culprit>& culprits);
// `clock_offset` is added to its times.
nlohmann::ordered_json fault_json(const Fault& fault, Nanos clock_offset = 0);

}  // namespace cmwatch
