// What `cmwatch status` shows. The agent sends JSON, and the text is made from that.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>

#include "agent/model/snapshot.h"

namespace cmwatch {

inline constexpr int kStatusVersion = 1;

// Kernel stacks are for evidence bundles only: anyone on the host may read the status.
nlohmann::json status_json(const Snapshot& snapshot, Nanos now, bool with_stacks);
std::string status_text(const nlohmann::json& status);
// Its ends, device and owner, and its age in seconds.
nlohmann::json subject_json(const Subject& subject, Nanos age);
// One metric's series, each as its labels and "value".
nlohmann::json series_json(const MetricSet& metrics, Metric metric);

}  // namespace cmwatch
