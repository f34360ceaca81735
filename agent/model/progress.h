// What a sampling of a few seconds showed of one process, and of its QPs on one device.
#pragma once

#include <vector>

#include "agent/model/fact.h"

// The names are stored. From `blocked` on, the process cannot go on by itself.
#define CMWATCH_PROCESS_STATES(X) \
  X(unknown) X(sleeping) X(running) X(blocked) X(in_file_system) X(in_destroy) X(frozen) X(stopped)
// `single_packets`: no more than keepalives would be.
#define CMWATCH_TRAFFICS(X) X(unknown) X(none) X(single_packets) X(data)

namespace cmwatch {

CMWATCH_NAMED_ENUM(ProcessState, CMWATCH_PROCESS_STATES);
CMWATCH_NAMED_ENUM(Traffic, CMWATCH_TRAFFICS);

struct ProgressSample {
  ProcessState state = ProcessState::unknown;
  std::uint32_t thread = 0;  // that the state and the wait channel are of
  Name wait_channel{};
  Nanos cpu_time = 0;  // of all its threads, during the sampling
  Traffic traffic = Traffic::unknown;
  Nanos silent_for = 0;  // at least this long without a packet
  Nanos idle_for = 0;    // and this long with none but single ones and retries
  std::uint32_t unread_qps = 0;
  std::uint32_t failed_qps = 0;
  // The device's counters are those of all its users.
  bool shares_device = false;
  bool times_out = false;
  bool is_paused = false;
  bool sends_rnr = false;
  bool gets_rnr = false;
  // For each QP that the fact lists.
  std::vector<std::uint32_t> send_psns{};
  std::vector<std::uint32_t> receive_psns{};
};

}  // namespace cmwatch
