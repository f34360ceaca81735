#include "agent/sources/lttng/chunk_intake.h"

#include <sys/stat.h>

#include <algorithm>
#include <cstdio>

#include "agent/sources/lttng/ctf_reader.h"
#include "agent/sources/lttng/ctf_salvage.h"
#include "agent/sources/scratch_directory.h"
#include "probes/common/clock.h"
#include "probes/common/files.h"
#include "probes/events/text.h"
#include "probes/events/time_text.h"

namespace cmwatch {
namespace {

constexpr std::uint64_t kMaxReplayBytes = std::uint64_t{64} << 20;
constexpr std::size_t kMaxQuarantined = 4;
constexpr std::size_t kBatch = 512;
constexpr std::size_t kMaxAttempts = 2;

bool has_only_empty_packets(const std::string& trace) {
  return std::ranges::all_of(list_directory(trace), [directory = trace + "/"](const std::string& file) {
    struct stat info {};
    if (lstat((directory + file).c_str(), &info) != 0) return false;
    return file == "metadata" || !S_ISREG(info.st_mode) ||
           leading_empty_bytes(directory + file) == static_cast<std::uint64_t>(info.st_size);
  });
}

}  // namespace

ChunkIntake::Reading ChunkIntake::read(const std::string& chunk,
                                       const std::function<void(std::vector<Event>&)>& deliver, Depth depth) {
  // If the decoder itself brings the agent down on this chunk, a restart must not walk into it for ever.
  const std::string marker = chunk + "/.attempts";
  const std::string attempts = read_line(marker);
  if (attempts.size() >= kMaxAttempts) return {.damage = "the agent died twice while it read " + chunk};
  static_cast<void>(replace_file(marker, attempts + "x"));

  Reading reading;
  std::vector<Event> batch;
  for (const std::string& trace : find_traces(chunk)) {
    auto reader = CtfReader::open(trace, TraceClock::monotonic);
    const bool first_is_enough = depth == Depth::first_event && has_whole_packets(trace);
    while (reader && reader->read(batch, first_is_enough ? 1 : kBatch)) {
      reading.events += batch.size();
      deliver(batch);
      if (first_is_enough) break;
    }
    if (reader && reader->warnings().empty()) continue;
    // A user's buffers yield empty packets before any of their programs has registered, and so before the metadata
    // describes them. Nothing is lost with such a trace, and plain babeltrace2 would refuse it too.
    if (has_only_empty_packets(trace)) {
      remove_tree(trace);
    } else {
      reading.damage = reader ? reader->warnings().front() : reader.error().message;
    }
  }
  unlink(marker.c_str());
  return reading;
}

bool ChunkIntake::restore() {
  auto checkpoint = load_lttng_checkpoint(run_directory_);
  if (!checkpoint) {
    positions_known_ = false;
    sinks_.host(loss_event(monotonic_now(), Source::lttng, 0, checkpoint.error().message));
    return false;
  }
  losses_.positions() = checkpoint->positions;
  for (const ProcessKey& process : checkpoint->processes) processes_.saw(process);
  if (checkpoint->processes.empty()) return checkpoint->recording;
  for (const std::string& chunk : recording_.latest(read_clock(CLOCK_BOOTTIME), kMaxReplayBytes)) {
    if (!contains(chunk, "/apps-")) continue;
    read(chunk, [&](std::vector<Event>& batch) {
      std::erase_if(batch, [&](const Event& e) {
        return !e.from_application() || !checkpoint->processes.contains({e.pid_namespace, e.pid});
      });
      for (Event& event : batch) {
        event.replayed = true;
        processes_.saw(event);
      }
      sinks_.applications(batch);
    });
  }
  return checkpoint->recording;
}

bool ChunkIntake::account_losses(const std::string& chunk) {
  Losses total;
  for (const std::string& trace : find_traces(chunk)) {
    const Losses losses = losses_.account(trace, positions_known_);
    total.events += losses.events;
    total.packets += losses.packets;
  }
  positions_known_ = true;
  if (total.events > 0) {
    sinks_.host(loss_event(monotonic_now(), Source::lttng, static_cast<std::int64_t>(total.events),
                           "the trace buffers were full; raise recording.buffer_kib"));
  }
  if (total.packets > 0) {
    sinks_.host(loss_event(monotonic_now(), Source::lttng, 0,
                           counted(total.packets, "packet") + " were overwritten before they were read"));
  }
  return total.events > 0;
}

void ChunkIntake::file(const std::string& chunk, const char* kind, const Reading& reading, bool keep_if_empty) {
  if (!reading.damage.empty()) {  // plain babeltrace2 would refuse the whole recording for it
    const std::string quarantine = run_directory_ + "/quarantine";
    mkdir(quarantine.c_str(), 0750);
    std::rename(chunk.c_str(), (quarantine + "/" + file_stamp(wall_now())).c_str());
    keep_newest(quarantine, kMaxQuarantined);
  } else if (reading.events > 0 || keep_if_empty) {
    recording_.keep(chunk, kind);
  }
  remove_tree(chunk);
}

bool ChunkIntake::read_applications(const SpooledSession& session, Nanos earliest) {
  bool sound = true;
  for (const std::string& chunk : session.finished_chunks()) {
    const Nanos latest = monotonic_now();
    const std::uint64_t counted = counted_before_.chunk == chunk ? counted_before_.events : 0;
    std::uint64_t events = 0;
    const Reading reading = read(chunk, [&](std::vector<Event>& batch) {
      std::erase_if(batch, [](const Event& event) { return !event.from_application(); });
      for (Event& event : batch) {
        event.time = std::clamp(event.time, earliest, latest);
        event.replayed = ++events <= counted;
        processes_.saw(event);
      }
      set_position({chunk, std::max(events, counted)});
      sinks_.applications(batch);
    });
    const bool lost_events = account_losses(chunk);
    if (!reading.damage.empty()) {
      sound = false;
      sinks_.host(loss_event(monotonic_now(), Source::lttng, 0, reading.damage));
    }
    file(chunk, "apps", reading, lost_events);
    set_position({});
  }
  if (session.remove_ended_sessions() && !session.is_open()) losses_.positions().clear();
  save(session.is_open());
  return sound;
}

void ChunkIntake::file_host_chunks(const SpooledSession& session) {
  for (const std::string& chunk : session.finished_chunks()) {
    // We wrote these events ourselves, and have counted them: only a full disk can have harmed them.
    const Reading reading = read(
        chunk, [&](std::vector<Event>&) { sinks_.applications({}); }, Depth::first_event);
    if (!reading.damage.empty()) sinks_.warn("the recording has a hole: " + reading.damage);
    file(chunk, "host", reading, false);
  }
  session.remove_ended_sessions();
}

void ChunkIntake::set_position(ChunkCheckpoint position) {
  const std::lock_guard lock(position_mutex_);
  position_ = std::move(position);
}

void ChunkIntake::save_position() {
  const std::lock_guard lock(position_mutex_);
  if (position_.events > 0) save_checkpoint(disk_, run_directory_, position_);
}

void ChunkIntake::save(bool recording) {
  save_checkpoint(disk_, run_directory_, LttngCheckpoint{recording, processes_.processes(), losses_.positions()});
  disk_.wait();
}

}  // namespace cmwatch
