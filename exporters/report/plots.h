// The HTML report's plots, as inline SVG. Their colours come from the page's style sheet.
#pragma once

#include <string>
#include <string_view>

#include "agent/model/report.h"

namespace cmwatch {

std::string escape_markup(std::string_view text);
// Each is empty if there is nothing to draw.
std::string plot_activity(const Activity& activity);
std::string plot_latency(const std::vector<Latency>& phases);
std::string plot_hosts(const std::vector<HostTile>& tiles);
std::string plot_faults(const Report& report);
std::string plot_spans(const Report& report);

}  // namespace cmwatch
