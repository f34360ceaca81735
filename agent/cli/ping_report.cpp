#include "agent/cli/ping_report.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>

#include "probes/common/clock.h"
#include "probes/events/text.h"

namespace cmwatch {
namespace {

constexpr int kMaxListed = 20;
constexpr Nanos kProgressPeriod = 200 * kMillisecond;
constexpr std::array kRows{"addr", "route", "handshake", "reply"};

std::string route_of(const engine::ConnectionInfo& info) {
  if (info.device.empty()) return info.destination;
  return fmt::format("{} -> {} on {}", info.source, info.destination, printable(info.device));
}

// By nearest rank.
std::string percentile(const std::vector<Nanos>& sorted, std::size_t percent) {
  return format_duration(sorted[std::max<std::size_t>((sorted.size() * percent + 99) / 100, 1) - 1]);
}

}  // namespace

PingReport::PingReport(int planned) : planned_(planned), started_(monotonic_now()) {}

void PingReport::add(const PingResult& result) {
  const engine::ConnectionInfo& info = result.info;
  ++finished_;
  if (result.established) {
    ++established_;
    times_[0].push_back(info.address_time.count());
    times_[1].push_back(info.route_time.count());
    times_[2].push_back(info.handshake_time.count());
  }
  if (result.reply_time) times_[3].push_back(*result.reply_time);
  if (!result.failure.empty()) {
    ++failed_;
    FailureKind& kind = failures_[result.failure];
    kind.next_check = result.next_check;
    if (++kind.count <= kMaxListed) {
      clear_progress();
      fmt::print("{}: failed: {}\n", route_of(info), result.failure);
    }
  } else if (planned_ <= kMaxListed) {
    fmt::print("{}: addr {}, route {}, handshake {}, {}\n", route_of(info), format_duration(times_[0].back()),
               format_duration(times_[1].back()), format_duration(times_[2].back()),
               result.reply_time ? "reply " + format_duration(*result.reply_time) : "no reply");
  }
  std::fflush(stdout);
  if (planned_ > kMaxListed) show_progress();
}

void PingReport::show_progress() {
  const Nanos now = monotonic_now();
  if (now - progress_shown_ < kProgressPeriod || isatty(STDERR_FILENO) == 0) return;
  progress_shown_ = now;
  fmt::print(stderr, "\r\033[K{} of {} done, {} failed", finished_, planned_, failed_);
}

void PingReport::clear_progress() {
  if (progress_shown_ != 0) fmt::print(stderr, "\r\033[K");
  progress_shown_ = 0;
}

void PingReport::print_summary() {
  clear_progress();
  fmt::print("\n{}: {} established, {} replied, {} failed, in {}\n", counted(finished_, "connection"), established_,
             times_[3].size(), failed_, format_duration(monotonic_now() - started_));
  if (finished_ < planned_) fmt::print("interrupted with {} to go\n", planned_ - finished_);
  for (const auto& [reason, kind] : failures_) {
    fmt::print("{} x {}{}{}\n", kind.count, reason, kind.next_check.empty() ? "" : ". Next: ", kind.next_check);
  }
  if (established_ == 0) return;
  constexpr std::string_view kRow = "{:<10}{:>10}{:>10}{:>10}{:>10}{:>10}\n";
  fmt::print(kRow, "", "min", "p50", "p90", "p99", "max");
  for (std::size_t row = 0; row < times_.size(); ++row) {
    std::vector<Nanos>& times = times_[row];
    if (times.empty()) continue;
    std::sort(times.begin(), times.end());
    fmt::print(kRow, kRows[row], percentile(times, 0), percentile(times, 50), percentile(times, 90),
               percentile(times, 99), percentile(times, 100));
  }
}

}  // namespace cmwatch
