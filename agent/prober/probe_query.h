// What a request for /probe asks for, checked.
#pragma once

#include "agent/prober/probe.h"
#include "exporters/http/http_server.h"
#include "probes/common/network.h"

namespace cmwatch::prober {

inline constexpr Nanos kLongestProbe = 25 * kSecond;

struct ProbeQuery {
  Probe probe{};  // always with a timeout
  bool debug = false;
};

// Throws UsageError, naming the parameter.
ProbeQuery parse_query(const HttpRequest& request);
// The target's first address that is allowed and suits the source. The probe must use it, and not look the name up
// again. Throws UsageError if the target has addresses and none will do.
Result<std::string> choose_address(const Probe& probe, const std::vector<Network>& allowed);

}  // namespace cmwatch::prober
