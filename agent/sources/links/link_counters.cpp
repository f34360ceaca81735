#include "agent/sources/links/link_counters.h"

#include <fmt/core.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <algorithm>
#include <cstring>
#include <filesystem>

#include "probes/common/clock.h"
#include "probes/common/files.h"
#include "probes/events/text.h"

namespace cmwatch {
namespace {

// In microseconds, for each priority and direction: mlx5's en_stats.c and bnxt's bnxt_ethtool.c.
bool is_pause(std::string_view counter) {
  return counter.ends_with("_pause_duration") || (counter.starts_with("pfc_pri") && counter.ends_with("_duration_us"));
}

// Only errors that forward error correction has not mended. A damaged frame can count in two of them.
bool is_error(std::string_view counter) {
  return counter == "rx_crc_errors_phy" || counter == "rx_symbol_err_phy" || counter == "rx_fcs_err_frames" ||
         counter == "symbol_error" || counter == "port_rcv_errors";
}

void add_ethtool_counters(const std::string& interface, PortCounters& counters) {
  const UniqueFd socket(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  const auto ask = [&](void* command) {
    ifreq request{};
    interface.copy(request.ifr_name, IFNAMSIZ - 1);
    request.ifr_data = static_cast<char*>(command);
    return ::ioctl(socket.get(), SIOCETHTOOL, &request) == 0;
  };
  ethtool_drvinfo driver{};
  driver.cmd = ETHTOOL_GDRVINFO;
  if (!ask(&driver) || !(contains(driver.driver, "mlx5") || contains(driver.driver, "bnxt"))) return;
  // An old kernel writes as many as there are by then, which more channels can have raised.
  const std::size_t room = 2 * std::size_t{driver.n_stats} + 65'536;
  std::vector<std::uint32_t> names(3 + room * ETH_GSTRING_LEN / 4);
  std::vector<std::uint64_t> values(1 + room);
  names[0] = ETHTOOL_GSTRINGS;
  names[1] = ETH_SS_STATS;
  values[0] = ETHTOOL_GSTATS;
  if (!ask(names.data()) || !ask(values.data()) || values[0] >> 32U != names[2]) return;
  for (std::size_t i = 0; i < names[2]; ++i) {
    const char* text = reinterpret_cast<const char*>(&names[3]) + i * ETH_GSTRING_LEN;
    const std::string_view name(text, ::strnlen(text, ETH_GSTRING_LEN));
    if (is_pause(name) || is_error(name)) counters[std::string(name)] += values[1 + i];
  }
}

// InfiniBand's have 16 bits, and stay at their maximum until they are reset.
bool is_saturated(std::string_view counter, std::uint64_t value) {
  return value == UINT16_MAX && (counter == "symbol_error" || counter == "port_rcv_errors");
}

struct PcieLink {
  double speed = 0;  // in GT/s; 0: unknown
  int width = 0;

  std::int64_t transfers() const { return static_cast<std::int64_t>(speed * 1000) * width; }
};

// "16.0 GT/s PCIe" and "16"
PcieLink read_pcie(const std::string& function, const std::string& which) {
  const std::string files = function + "/" + which + "_link_";
  return {std::clamp(std::strtod(read_line(files + "speed").c_str(), nullptr), 0.0, 1000.0),
          leading_number<std::uint8_t>(read_line(files + "width")).value_or(0)};
}

}  // namespace

// A link joins a function to the port above it. The next link begins above that port's switch.
std::optional<LinkSampled> sample_pcie(const std::string& function) {
  std::optional<LinkSampled> worst;
  std::error_code absent;
  for (auto below = std::filesystem::canonical(function, absent); below.has_relative_path();
       below = below.parent_path().parent_path()) {
    const PcieLink now = read_pcie(below, "current");
    const PcieLink ours = read_pcie(below, "max");
    const PcieLink theirs = read_pcie(below.parent_path(), "max");
    const PcieLink best{std::min(ours.speed, theirs.speed), std::min(ours.width, theirs.width)};
    if (now.transfers() == 0 || best.transfers() == 0) break;
    if (worst && now.transfers() * worst->whole >= worst->amount * best.transfers()) continue;
    worst = {0, LinkMeasure::pcie, std::min(now.transfers(), best.transfers()), best.transfers(),
             fmt::format("{} runs at {:g} GT/s x{}, and both its ends can do {:g} GT/s x{}", below.filename().string(),
                         now.speed, now.width, best.speed, best.width)};
  }
  return worst;
}

LinkLevels read_link(const std::string& port, const std::string& interfaces) {
  LinkLevels levels{.time = monotonic_now()};
  const std::string interface = read_line(port + "/gid_attrs/ndevs/0");
  if (interface.empty()) {
    levels.rate = leading_number<std::int64_t>(read_line(port + "/rate")).value_or(0) * 1000;  // "400 Gb/sec (4X NDR)"
    for (const char* counter : {"symbol_error", "port_rcv_errors"}) {
      if (const auto value = leading_number<std::uint64_t>(read_line(port + "/counters/" + counter)))
        levels.counters[counter] = *value;
    }
    return levels;
  }
  // A bond's speed is the sum of its links that are up.
  levels.rate = std::max<std::int64_t>(
      leading_number<std::int64_t>(read_line(interfaces + "/" + interface + "/speed")).value_or(0), 0);
  const std::string links = read_line(interfaces + "/" + interface + "/bonding/slaves");
  for (std::string_view rest = links.empty() ? interface : links; !rest.empty();)
    add_ethtool_counters(std::string(take_until(rest, ' ')), levels.counters);
  return levels;
}

std::vector<LinkSampled> compare_levels(const LinkLevels& before, const LinkLevels& now) {
  std::map<LinkMeasure, std::int64_t> most;
  for (const auto& [counter, value] : now.counters) {
    const auto earlier = before.counters.find(counter);
    if (earlier == before.counters.end() || value < earlier->second || !(is_pause(counter) || is_error(counter)))
      continue;
    const auto risen = static_cast<std::int64_t>(std::min<std::uint64_t>(value - earlier->second, UINT32_MAX));
    std::int64_t& amount = most[is_pause(counter) ? LinkMeasure::pause : LinkMeasure::physical_errors];
    amount = std::max(amount, is_pause(counter) ? risen * 1000 : risen);
  }
  if (std::ranges::any_of(now.counters,
                          [](const auto& counter) { return is_saturated(counter.first, counter.second); }) &&
      most[LinkMeasure::physical_errors] <= 1)
    most[LinkMeasure::physical_errors] = LinkSampled::kSaturated;
  std::vector<LinkSampled> samples;
  samples.reserve(most.size() + 1);
  for (const auto& [measure, amount] : most) samples.push_back({0, measure, amount, now.time - before.time});
  if (now.rate > 0) samples.push_back({0, LinkMeasure::rate, now.rate});
  return samples;
}

}  // namespace cmwatch
