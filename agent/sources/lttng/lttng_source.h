// Keeps the agent's two sessions alive and reads the applications' one. It has a thread of its own, because a
// session daemon that is stopped blocks its callers and must not hold up the kernel's events.
// It rotates, because LTTng's live mode loses events silently when a reader attaches or restarts, and fails when a
// second user appears. A rotation costs half a second and some files for each CPU, so it is done only when a file has
// grown.
#pragma once

#include <atomic>
#include <condition_variable>
#include <thread>

#include "agent/sources/lttng/chunk_intake.h"

namespace cmwatch {

struct LttngOptions {
  std::string session_prefix;
  std::string run_directory;
  std::size_t buffer_kib = 0;
  std::size_t max_chunk_bytes = 0;
  // Called when the daemon is missing, or with true when it has to be replaced.
  std::function<Result<>(bool broken)> mend_daemon;
};

class LttngSource {
 public:
  // The sinks are called on the source's thread.
  LttngSource(LttngOptions options, DiskWorker& disk, Recording& recording, LttngSinks sinks);
  LttngSource(const LttngSource&) = delete;
  LttngSource& operator=(const LttngSource&) = delete;
  // Blocks while the daemon does: see stop().
  ~LttngSource();

  // Returns when the first try at the sessions is over, or after `timeout`.
  void wait_until_open(Nanos timeout);
  // Applications' events wait for this, so that the kernel's coverage is known before they are counted.
  void begin_reading();
  // Asks for all events so far to be read and filed. flushed() tells when they are.
  std::uint64_t request_flush();
  bool flushed(std::uint64_t request) const { return flushes_done_ >= request; }
  void save_position() { intake_.save_position(); }
  // Reports the source as down while its thread is blocked. Call it regularly from another.
  bool check_stalled();
  // Leaves the applications' session recording. False if the thread is still blocked.
  bool stop(Nanos timeout);

 private:
  void run();
  void cycle();
  void rest();
  void open_sessions();
  void check_sessions();
  void read_applications(bool forced);
  void rotate_host(bool forced);
  void give_up_session(const std::string& why);
  void report(bool up, const std::string& why);

  const LttngOptions options_;
  Recording& recording_;
  LttngSinks sinks_;
  ChunkIntake intake_;
  SpooledSession applications_;
  SpooledSession host_;

  bool first_try_ = true;
  bool adopted_ = false;
  Nanos next_check_ = 0;
  Nanos next_tick_ = 0;
  Nanos last_rotation_ = 0;
  Nanos last_host_rotation_ = 0;
  Nanos read_until_ = 0;

  std::atomic<Nanos> heartbeat_;
  UniqueFd wake_;
  std::atomic<std::uint64_t> flushes_requested_{0};
  std::atomic<std::uint64_t> flushes_done_{0};
  std::mutex mutex_;
  std::condition_variable changed_;
  std::optional<bool> up_;
  bool opened_ = false;
  bool reading_ = false;
  bool stopping_ = false;
  bool stopped_ = false;
  std::thread thread_;
};

}  // namespace cmwatch
