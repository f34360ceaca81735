// What each driver's port counters say about failed QPs.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

namespace cmwatch {

using PortCounters = std::map<std::string, std::uint64_t, std::less<>>;

// Some counters have 32 bits and wrap, so all are kept that way: only their differences mean anything.
struct ErrorLevels {
  std::uint32_t retry_exceeded = 0;
  std::uint32_t rnr_retry_exceeded = 0;
  std::uint32_t other = 0;              // first errors, without the flushes that follow them
  std::uint32_t ack_timeouts = 0;       // each makes a QP send again
  std::uint32_t answered = 0;           // errors that prove that a peer answered
  std::uint32_t hints = 0;              // a rise is worth a look at the QPs, and is no failure by itself
  std::uint32_t traffic = 0;            // rises while peers are heard
  std::uint32_t resent = 0;             // a peer said that a packet was missing, so it is alive
  std::uint32_t gaps = 0;               // a peer's packet was missing here, or came twice
  std::optional<std::uint32_t> sent{};  // packets, where these counters have them
  std::uint32_t rnr_sent = 0;           // a receiver here had nothing posted
  std::uint32_t rnr_received = 0;
  bool omits_sends = false;    // `traffic` has only the reads, writes and atomics that arrive
  bool has_live_psns = false;  // a query of a QP gives its PSNs as they are now
  std::uint32_t sight = 0;     // the bits of QpWatch::sight that the driver earns
};

// Nothing if the counters are those of no driver that we know. Each driver that we know can be asked for a connected QP
// while it destroys that QP: its query reads only the QP's own structure, which the RDMA core frees last.
std::optional<ErrorLevels> error_levels(const PortCounters& counters);
// In switchdev mode, an mlx5 port's counters are those of another function. The device's own are in this directory
// of sysfs. Each file that is read may be a firmware command. None if there is no such directory.
PortCounters device_counters(const std::string& directory);

// Negative after a reset.
inline std::int32_t rise(std::uint32_t before, std::uint32_t now) { return static_cast<std::int32_t>(now - before); }

}  // namespace cmwatch
