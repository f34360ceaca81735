#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "exporters/report/plots.h"
#include "probes/events/time_text.h"

namespace cmwatch {
namespace {

using Role = HostTile::Role;

constexpr double kPageWidth = 1000;
constexpr std::size_t kMaxTiles = 4096;
constexpr std::size_t kMaxRails = 16;
constexpr std::size_t kMaxNamed = 48;
constexpr std::size_t kPlacesShown = 9;

struct Box {
  double x;
  double y;
  double width;
  double height;
};

std::string rectangle(const Box& box, std::string_view style) {
  return fmt::format(R"(<rect class="{}" x="{:.1f}" y="{:.1f}" width="{:.1f}" height="{:.1f}"/>)", style, box.x, box.y,
                     box.width, box.height);
}

std::string label(double x, double y, std::string_view text, bool strong) {
  return fmt::format(R"(<text class="{}" x="{:.1f}" y="{:.1f}">{}</text>)", strong ? "strong" : "", x, y,
                     escape_markup(text));
}

// Where the fault names no device, the whole host has its role.
std::string_view style_of(const HostTile& tile, const std::string& rail) {
  const bool names_device =
      std::ranges::any_of(tile.devices, [&](const auto& device) { return device.second == tile.role; });
  const auto device = tile.devices.find(rail);
  const Role role = !names_device ? tile.role : device != tile.devices.end() ? device->second : Role::well;
  return role == Role::culprit ? "timeouts" : role == Role::hit ? "failed" : tile.is_blind ? "blind" : "tail";
}

std::string draw(const HostTile& tile, const std::set<std::string>& rails, const Box& box, bool is_named) {
  const std::string place = tile.place == 0 ? "" : std::to_string(tile.place);
  std::string out =
      "<g><title>" +
      escape_markup(tile.name + (place.empty() ? "" : ": number " + place + ", at " + format_event_time(tile.failed))) +
      "</title>";
  out += rectangle(box, tile.role == Role::culprit ? "host culprit" : "host");
  const double top = is_named ? 22 : 3;
  const double pitch = (box.width - 6) / static_cast<double>(rails.size());
  double x = box.x + 3;
  for (const std::string& rail : rails) {
    out += rectangle({x, box.y + top, pitch * 0.85, box.height - top - 3}, style_of(tile, rail));
    x += pitch;
  }
  if (is_named)
    return out +
           label(box.x + 5, box.y + 15, (place.empty() ? "" : place + ". ") + tile.name.substr(0, 22),
                 tile.role == Role::culprit) +
           "</g>";
  if (tile.place == 0 || tile.place > kPlacesShown) return out + "</g>";
  return out + rectangle({box.x + 7, box.y + 3, 12, 13}, "host") + label(box.x + 9.5, box.y + 14, place, true) + "</g>";
}

}  // namespace

std::string plot_hosts(const std::vector<HostTile>& tiles) {
  if (tiles.size() < 2 || tiles.size() > kMaxTiles) return {};
  std::set<std::string> rails;
  std::multimap<std::size_t, std::string> notable;
  for (const HostTile& tile : tiles) {
    for (auto device = tile.devices.begin(); device != tile.devices.end() && rails.size() < kMaxRails; ++device)
      rails.insert(device->first);
    if (tile.role == Role::culprit) notable.emplace(0, "culprit " + tile.name);
    if (tile.place > 0 && tile.place <= kPlacesShown)
      notable.emplace(tile.place, fmt::format("{}. {}", tile.place, tile.name));
  }
  std::string key = rails.empty() ? "" : fmt::format("Stripes, from the left: {}. ", fmt::join(rails, ", "));
  if (rails.empty()) rails.emplace();
  const bool is_named = tiles.size() <= kMaxNamed;
  const std::size_t columns = is_named ? 6 : 32;
  const double width = kPageWidth / static_cast<double>(columns);
  const double height = is_named ? 52 : 23;
  std::string shapes;
  double bottom = 0;
  for (std::size_t i = 0; i < tiles.size(); ++i) {
    const std::size_t row = i / columns;
    bottom = static_cast<double>(row + 1) * height;
    shapes +=
        draw(tiles[i], rails,
             {static_cast<double>(i % columns) * width + 2, bottom - height + 2, width - 4, height - 4}, is_named);
  }
  std::size_t listed = 0;
  for (auto at = notable.begin(); !is_named && at != notable.end() && listed < 2 * kPlacesShown; ++at)
    key += (listed++ == 0 ? "" : ", ") + at->second;
  return fmt::format("<svg id=\"hosts\" viewBox=\"0 0 {} {}\" role=\"img\">{}</svg><p>{}</p>", kPageWidth, bottom,
                     shapes, escape_markup(key));
}

}  // namespace cmwatch
