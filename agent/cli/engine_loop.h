// An engine for `ping` and `listen`: it stops at SIGINT or SIGTERM, and says when a destroy is stuck.
#pragma once

#include <cmwatch/engine.h>
#include <fmt/core.h>
#include <poll.h>

#include <array>

#include "probes/common/signals.h"
#include "probes/events/text.h"

namespace cmwatch {

class EngineLoop {
 public:
  ~EngineLoop() { std::fflush(stdout); }  // the engine may now wait long for its destroys

  engine::Engine& engine() { return engine_; }

  // The next events, perhaps none, within `timeout_ms`. Nothing once a signal has come.
  std::optional<std::vector<engine::Event>> next(int timeout_ms = 1000) {
    std::array<pollfd, 2> watched{{{signals_.get(), POLLIN, 0}, {engine_.fd(), POLLIN, 0}}};
    ::poll(watched.data(), watched.size(), timeout_ms);
    if (watched[0].revents != 0) return std::nullopt;
    return engine_.poll();
  }

 private:
  static void report(const engine::StuckDestroy& stuck) {
    fmt::print(stderr, "cmwatch: destroying {} -> {} on {} has waited {} (it was {})\n", stuck.source,
               stuck.destination, printable(stuck.device), format_duration(stuck.waited.count()), stuck.prior_state);
  }

  UniqueFd signals_ = watch_signals();
  engine::Engine engine_{{.on_destroy_timeout = report}};
};

}  // namespace cmwatch
