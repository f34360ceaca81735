// Takes finished chunks out of the spool: reads the applications' events, accounts for what was lost, and files
// each chunk in the recording, or in quarantine if it is damaged. A restarted agent counts what is still in the spool.
// From the recording it only rebuilds the ids of processes that are alive.
#pragma once

#include <mutex>
#include <span>

#include "agent/sources/checkpoint.h"
#include "agent/sources/lttng/process_watch.h"
#include "agent/sources/lttng/recording.h"
#include "agent/sources/lttng/spooled_session.h"

namespace cmwatch {

struct LttngSinks {
  std::function<void(std::span<const Event>)> applications;
  EventSink host;  // coverage, losses, exits and ticks
  std::function<void()> host_chunk_began;
  std::function<void()> host_session_runs;  // each second
  std::function<void(const std::string&)> warn;
};

class ChunkIntake {
 public:
  ChunkIntake(std::string run_directory, DiskWorker& disk, Recording& recording, const LttngSinks& sinks)
      : run_directory_(std::move(run_directory)), disk_(disk), recording_(recording), sinks_(sinks) {}

  // Loads the checkpoint and replays what the recording says of processes that were alive then. True if the last
  // agent left a session recording.
  bool restore();
  // False if a chunk was damaged. Event times are held between `earliest` and now, because a process in a time
  // namespace has its own clock.
  bool read_applications(const SpooledSession& session, Nanos earliest);
  void file_host_chunks(const SpooledSession& session);
  void save(bool recording);
  // From any thread. Once the disk has it, no later run counts what has been passed on so far.
  void save_position();
  ProcessWatch& processes() { return processes_; }

 private:
  enum class Depth : std::uint8_t { whole, first_event };
  struct Reading {
    std::uint64_t events = 0;
    std::string damage;
  };

  Reading read(const std::string& chunk, const std::function<void(std::vector<Event>&)>& deliver,
               Depth depth = Depth::whole);
  void set_position(ChunkCheckpoint position);
  bool account_losses(const std::string& chunk);
  void file(const std::string& chunk, const char* kind, const Reading& reading, bool keep_if_empty);

  std::string run_directory_;
  DiskWorker& disk_;
  Recording& recording_;
  const LttngSinks& sinks_;
  ChunkLosses losses_;
  ProcessWatch processes_;
  bool positions_known_ = true;
  const ChunkCheckpoint counted_before_ = load_chunk_checkpoint(run_directory_).value_or({});
  std::mutex position_mutex_;
  ChunkCheckpoint position_;  // in the chunk that is being read
};

}  // namespace cmwatch
