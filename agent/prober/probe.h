// One test of a path, and what came of it. docs/prober.md lists the reasons for a failure.
#pragma once

#include <cmwatch/engine.h>

#include <array>
#include <optional>
#include <string>

#include "probes/events/event.h"

namespace cmwatch::prober {

inline constexpr std::uint16_t kDefaultPort = 7471;
// The largest MTU that RDMA has, so a message of this size fills a packet on any path.
inline constexpr std::uint32_t kFullSize = 4096;

// RC hides a lost packet, but the last of a message is sent again only after the QP's timeout, which the CM sets to
// over half a second.
inline constexpr Nanos kLateEcho = 400 * kMillisecond;

enum class Module : std::uint8_t {
  reach,    // any answer from the peer's CM will do
  connect,  // it must accept
  echo,     // it must return a small message, and then `size` bytes
  greet,    // it must accept, and may reply to a small message; if it echoes that, then `size` bytes too
};

struct Probe {
  std::string host{};
  std::uint16_t port = kDefaultPort;
  std::string source{};  // empty: the routing table chooses
  Module module = Module::echo;
  std::size_t size = kFullSize;
  std::size_t rounds = 0;  // small echoes after those, at most, to show loss
  std::optional<Nanos> timeout{};
  std::optional<int> cm_retries{};
};

enum class Phase : std::uint8_t { addr, route, handshake, echo };
inline constexpr std::array<std::string_view, 4> kPhaseNames{"addr", "route", "handshake", "echo"};
inline std::string_view phase_name(Phase phase) { return kPhaseNames[static_cast<std::size_t>(phase)]; }

struct Failure {
  Phase phase = Phase::addr;
  std::string_view reason;  // these two are label values, from a fixed set
  std::string_view blame;
  std::string message{};
  std::string next_check{};
};

struct ProbeResult {
  engine::ConnectionInfo info{};
  bool established = false;
  std::array<std::optional<Nanos>, kPhaseNames.size()> times{};  // of the phases that got their answer
  std::optional<Nanos> reply_time{};                             // of the small message alone
  std::size_t rounds = 0;
  std::size_t late_rounds = 0;
  std::optional<Failure> failure{};

  std::optional<Nanos>& time(Phase phase) { return times[static_cast<std::size_t>(phase)]; }
};

}  // namespace cmwatch::prober
