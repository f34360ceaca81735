// Small files that let a restarted agent count each event once. They hold for one boot.
#pragma once

#include <map>
#include <set>
#include <string>
#include <variant>

#include "agent/sources/disk_worker.h"
#include "agent/sources/kernel/probe_client.h"
#include "agent/sources/lttng/chunk_losses.h"
#include "probes/common/result.h"

namespace cmwatch {

using ProcessKey = std::pair<std::uint64_t, std::uint32_t>;  // pid namespace and pid

struct LttngCheckpoint {
  bool recording = false;          // a session was left running
  std::set<ProcessKey> processes;  // whose earlier events still describe live ids
  ChunkLosses::Positions positions;
};

// How many events of a chunk that is still in the spool have been counted.
struct ChunkCheckpoint {
  std::string chunk;
  std::uint64_t events = 0;
};

// Netlink shows a connection without a QP as pending, established and failed alike. These were established.
struct ConnectionsCheckpoint {
  std::set<std::size_t> established;

  static std::size_t key_of(const std::string& source, const std::string& destination) {
    return std::hash<std::string>()(source + " " + destination);
  }
};

// How many QPs each device had counted as failed, by its index.
using QpCheckpoint = std::map<std::uint32_t, std::uint32_t>;

using Checkpoint = std::variant<ProbeCursor, LttngCheckpoint, ChunkCheckpoint, ConnectionsCheckpoint, QpCheckpoint>;

// A file that is missing or from another boot gives the default value; one that is damaged gives an error.
Result<ProbeCursor> load_probe_checkpoint(const std::string& directory);
Result<LttngCheckpoint> load_lttng_checkpoint(const std::string& directory);
Result<ChunkCheckpoint> load_chunk_checkpoint(const std::string& directory);
Result<ConnectionsCheckpoint> load_connections_checkpoint(const std::string& directory);
Result<QpCheckpoint> load_qp_checkpoint(const std::string& directory);
// Best effort: a disk that is full or hangs must not stop the counting.
void save_checkpoint(DiskWorker& disk, const std::string& directory, const Checkpoint& checkpoint);
// After a stop that was meant, so that the next start reports no gap.
void forget_lttng_checkpoint(const std::string& directory);

}  // namespace cmwatch
