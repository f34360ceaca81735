#include "exporters/log_limiter.h"

#include <algorithm>

namespace cmwatch {

bool LogLimiter::admit(const Finding& finding, Nanos now) {
  constexpr std::size_t kMaxPeers = 1024;
  // The kernel does not say who asked or for what, so a second such line says nothing new.
  constexpr int kIntervalsForRepeats = 60;
  const bool repeats = finding.kind == FindingKind::no_listener;
  const Nanos length = repeats ? kIntervalsForRepeats * interval_ : interval_;
  Window& window = windows_.try_emplace(finding.kind, Window{.end = now + length}).first->second;
  if (window.printed < (repeats ? 1 : burst_)) {
    ++window.printed;
    return true;
  }
  window.suppressed += finding.count();
  const std::string peer = finding.destination.host_text();
  if (!peer.empty() && (window.peers.size() < kMaxPeers || window.peers.contains(peer))) {
    window.peers[peer] += finding.count();
  }
  return false;
}

std::vector<Suppressed> LogLimiter::close_windows(Nanos now) {
  constexpr std::size_t kTopPeers = 3;
  std::vector<Suppressed> summaries;
  for (const auto& [kind, window] : windows_) {
    if (window.end > now || window.suppressed == 0) continue;
    summaries.push_back({kind, window.suppressed, worst_peers(window.peers, kTopPeers)});
  }
  std::erase_if(windows_, [&](const auto& item) { return item.second.end <= now; });
  return summaries;
}

}  // namespace cmwatch
