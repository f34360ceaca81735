#include "agent/cli/ping_report.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <set>

#include "probes/common/clock.h"
#include "probes/events/text.h"

namespace cmwatch {
namespace {

constexpr int kMaxListed = 20;
constexpr Nanos kProgressPeriod = 200 * kMillisecond;

std::string route_of(const engine::ConnectionInfo& info) {
  if (info.device.empty()) return info.destination;
  return fmt::format("{} -> {} on {}", info.source, info.destination, printable(info.device));
}

std::string times_of(const prober::ProbeResult& result) {
  const auto& [addr, route, handshake, echo] = result.times;
  return fmt::format("addr {}, route {}, handshake {}, {}{}", format_duration(addr.value_or(0)),
                     format_duration(route.value_or(0)), format_duration(handshake.value_or(0)),
                     result.reply_time ? "reply " + format_duration(*result.reply_time) : "no reply",
                     echo ? ", echo " + format_duration(*echo) : "");
}

std::string counts_of(const prober::Tally& tally) {
  return fmt::format("{} established, {} replied, {} failed", tally.established, tally.replied, tally.failed);
}

void print_quantiles(const prober::Tally& total) {
  fmt::print("{:<10}", "");
  for (const std::string_view heading : prober::kQuantileNames) fmt::print("{:>10}", heading);
  for (std::size_t row = 0; row < prober::kTimeNames.size(); ++row) {
    const auto quantiles = total.quantiles(row);
    if (!quantiles) continue;
    fmt::print("\n{:<10}", prober::kTimeNames[row]);
    for (const Nanos time : *quantiles) fmt::print("{:>10}", format_duration(time));
  }
  fmt::print("\n");
}

}  // namespace

void PingText::print_result(const PingTarget& target, const prober::ProbeResult& result, const prober::Tally& of_host,
                            const prober::Tally& total) {
  const bool small_run = arguments_.count <= kMaxListed && !plan_.is_from_agents;
  if (result.failure && of_host.failures.at(result.failure->message).count <= kMaxListed) {
    clear_progress();
    if (plan_.is_from_agents) fmt::print("{} {}: ", target.host, target.device);
    fmt::print("{}: failed: {}\n", route_of(result.info), result.failure->message);
  } else if (small_run) {
    fmt::print("{}: {}\n", route_of(result.info), times_of(result));
  }
  std::fflush(stdout);
  if (!small_run) show_progress(total);
}

void PingText::show_progress(const prober::Tally& total) {
  const Nanos now = monotonic_now();
  if (now - progress_shown_ < kProgressPeriod || isatty(STDERR_FILENO) == 0) return;
  progress_shown_ = now;
  fmt::print(stderr, "\r\033[K{} of {} done, {} failed", total.finished, planned(), total.failed);
}

void PingText::clear_progress() {
  if (progress_shown_ != 0) fmt::print(stderr, "\r\033[K");
  progress_shown_ = 0;
}

void PingText::print_fleet_summary(const std::vector<prober::Tally>& tallies, Nanos took) const {
  std::map<std::string, std::vector<std::string>> untested;
  for (const auto& [host, why] : plan_.untested) untested[why].push_back(host);
  for (const auto& [why, hosts] : untested)
    fmt::print("not tested: {}{}: {}\n", hosts.front(),
               hosts.size() > 1 ? fmt::format(" and {} more", hosts.size() - 1) : "", why);
  std::set<std::string> hosts;
  for (const PingTarget& target : plan_.targets) hosts.insert(target.host);
  const auto answered =
      std::ranges::count_if(tallies, [](const auto& tally) { return tally.finished > 0 && tally.failed == 0; });
  fmt::print("{} of {} RDMA addresses answered, on {}, in {}\n", answered, tallies.size(),
             counted(hosts.size(), "host"), format_duration(took));
}

void PingText::print_summary(const std::vector<prober::Tally>& tallies, const prober::Tally& total, Nanos took) {
  clear_progress();
  if (plan_.is_from_agents) {
    print_fleet_summary(tallies, took);
  } else {
    fmt::print("\n");
    for (std::size_t host = 0; tallies.size() > 1 && host < tallies.size(); ++host)
      fmt::print("{}: {}\n", printable(plan_.targets[host].host), counts_of(tallies[host]));
    fmt::print("{}: {}, in {}\n", counted(total.finished, "connection"), counts_of(total), format_duration(took));
  }
  if (total.finished < planned()) fmt::print("interrupted with {} to go\n", planned() - total.finished);
  for (const auto& [message, alike] : total.failures) {
    const std::string& next_check = alike.first.next_check;
    fmt::print("{} x {}{}{}\n", alike.count, message, next_check.empty() ? "" : ". Next: ", next_check);
  }
  if (total.established > 0) print_quantiles(total);
}

}  // namespace cmwatch
