#include "agent/sources/lttng/lttng_source.h"

#include <poll.h>
#include <sys/eventfd.h>

#include <array>

#include "agent/sources/lttng/session_daemon.h"
#include "probes/common/clock.h"

namespace cmwatch {
namespace {

using std::chrono::nanoseconds;

constexpr Nanos kPollPeriod = 250 * kMillisecond;
constexpr Nanos kCheckPeriod = 2 * kSecond - kPollPeriod;  // so that an idle host checks at every second tick
// A wedged buffer writes nothing, and looks like a quiet one until a rotation fails.
constexpr Nanos kIdleRotationPeriod = 20 * kSecond;
constexpr Nanos kHostRotationPeriod = 30 * kSecond;
constexpr std::uint64_t kHostRotationBytes = std::uint64_t{8} << 20;
constexpr std::size_t kHostBufferKib = 2048;  // one thread writes there
constexpr Nanos kHostFlushPeriod = kSecond;   // no metric waits for these events
constexpr Nanos kStall = 12 * kSecond;
constexpr std::uint64_t kLeastFreeBytes = std::uint64_t{1} << 20;

SessionOptions session_options(const LttngOptions& options, bool host) {
  return {.name = options.session_prefix + (host ? "host" : "apps"),
          .output = options.run_directory + "/spool",
          .events = host ? "cmwatch:*" : "rdma_cm:*",
          .buffer_kib = host ? std::min(default_buffer_kib(), kHostBufferKib) : options.buffer_kib,
          .max_chunk_bytes = options.max_chunk_bytes,
          .flush_period = host ? kHostFlushPeriod : kFlushPeriod,
          .only_this_process = host};
}

}  // namespace

LttngSource::LttngSource(LttngOptions options, DiskWorker& disk, Recording& recording, LttngSinks sinks)
    : options_(std::move(options)),
      recording_(recording),
      sinks_(std::move(sinks)),
      intake_(options_.run_directory, disk, recording_, sinks_),
      applications_(session_options(options_, false)),
      host_(session_options(options_, true)),
      last_host_rotation_(monotonic_now()),
      heartbeat_(monotonic_now()),
      wake_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  sinks_.applications = [this, deliver = std::move(sinks_.applications)](std::span<const Event> batch) {
    heartbeat_ = monotonic_now();  // a long backlog is not a stall
    deliver(batch);
  };
  thread_ = std::thread([this] { run(); });
}

LttngSource::~LttngSource() {
  stop(0);
  thread_.join();
}

void LttngSource::wait_until_open(Nanos timeout) {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, nanoseconds(timeout), [&] { return opened_; });
}

void LttngSource::begin_reading() {
  const std::lock_guard lock(mutex_);
  reading_ = true;
  changed_.notify_all();
}

std::uint64_t LttngSource::request_flush() {
  const std::uint64_t request = ++flushes_requested_;
  eventfd_write(wake_.get(), 1);
  return request;
}

bool LttngSource::check_stalled() {
  if (monotonic_now() - heartbeat_ < kStall) return false;
  report(false, "lttng-sessiond does not answer, or the disk that holds " + options_.run_directory +
                    " hangs; if the daemon is stopped, continue or restart it");
  return true;
}

bool LttngSource::stop(Nanos timeout) {
  std::unique_lock lock(mutex_);
  stopping_ = true;
  eventfd_write(wake_.get(), 1);
  changed_.notify_all();
  return changed_.wait_for(lock, nanoseconds(timeout), [&] { return stopped_; });
}

void LttngSource::report(bool up, const std::string& why) {
  const std::lock_guard lock(mutex_);
  if (up_ == up) return;
  const Nanos now = monotonic_now();
  if (!up && up_) sinks_.host(loss_event(now, Source::lttng, 0, why));
  up_ = up;
  sinks_.host(coverage_event(now, Source::lttng, up, 0, why));
}

void LttngSource::run() {
  pthread_setname_np(pthread_self(), "cmwatch-lttng");
  const Nanos started = monotonic_now();
  open_sessions();
  if (!adopted_) last_rotation_ = started;  // a new session has nothing to read yet
  std::unique_lock lock(mutex_);
  opened_ = true;
  changed_.notify_all();
  while (!changed_.wait_for(lock, nanoseconds(kPollPeriod), [&] { return reading_ || stopping_; }))
    heartbeat_ = monotonic_now();
  lock.unlock();
  if (intake_.restore() && !adopted_) {
    sinks_.host(loss_event(monotonic_now(), Source::lttng, 0, "the session did not last while the agent was down"));
  }
  intake_.read_applications(applications_, 0);
  intake_.file_host_chunks(host_);
  lock.lock();
  while (!stopping_) {
    lock.unlock();
    cycle();
    rest();
    lock.lock();
  }
  lock.unlock();
  static_cast<void>(host_.close());
  intake_.file_host_chunks(host_);
  intake_.save(applications_.is_open());
  lock.lock();
  stopped_ = true;
  changed_.notify_all();
}

void LttngSource::cycle() {
  const Nanos now = monotonic_now();
  heartbeat_ = now;
  const std::uint64_t flush = flushes_requested_;
  const bool forced = flush > flushes_done_;
  if (now >= next_check_) {
    recording_.prune();
    check_sessions();
    next_check_ = monotonic_now() + kCheckPeriod;
  }
  intake_.processes().look(now, forced);
  read_applications(forced);
  intake_.processes().report(read_until_, sinks_.host);
  if (now >= next_tick_ || forced) {
    next_tick_ = now + kSecond;
    sinks_.host({.time = read_until_, .origin = Origin::preload});
    if (host_.is_open()) sinks_.host_session_runs();
    rotate_host(forced);
  }
  flushes_done_ = flush;
}

// A busy host rotates at a steady pace. An idle one sleeps until its next tick, or until LTTng writes.
void LttngSource::rest() {
  const Nanos now = monotonic_now();
  const int changes = now - last_rotation_ >= kSecond ? applications_.change_fd() : -1;
  const Nanos timeout = changes >= 0 ? std::max<Nanos>(next_tick_ - now, 0) : kPollPeriod;
  std::array<pollfd, 2> ready{{{wake_.get(), POLLIN, 0}, {changes, POLLIN, 0}}};
  ::poll(ready.data(), ready.size(), static_cast<int>(timeout / kMillisecond) + 1);
  eventfd_t wakes = 0;
  if (ready[0].revents != 0) eventfd_read(wake_.get(), &wakes);
}

void LttngSource::open_sessions() {
  const auto opened = [&]() -> Result<> {
    if (free_bytes(options_.run_directory) < 2 * kLeastFreeBytes)
      return Error{"the disk that holds " + options_.run_directory + " is full"};
    if (!session_daemon_reachable()) {
      if (auto mended = options_.mend_daemon(false); !mended) return mended;
    }
    const auto sessions = list_sessions();
    if (!sessions) return sessions.error();
    if (first_try_) adopted_ = applications_.adopt(*sessions);
    if (!applications_.is_open()) {
      if (auto created = applications_.create(*sessions); !created) return created;
    }
    heartbeat_ = monotonic_now();
    if (host_.is_open()) return {};
    auto created = host_.create(*sessions);
    sinks_.host_chunk_began();
    return created;
  }();
  first_try_ = false;
  heartbeat_ = monotonic_now();
  if (!opened && opened.error().code == EPIPE) static_cast<void>(options_.mend_daemon(true));
  report(applications_.is_open(), opened ? "" : opened.error().message);
}

void LttngSource::check_sessions() {
  if (applications_.is_open() || host_.is_open()) {
    const auto sessions = list_sessions();
    if (applications_.is_open() && (!sessions || !applications_.is_among(*sessions))) {
      give_up_session(sessions ? "someone stopped or destroyed our LTTng session" : "lttng-sessiond has gone");
    } else if (free_bytes(options_.run_directory) < kLeastFreeBytes) {
      give_up_session("the disk that holds " + options_.run_directory + " is full");
    } else if (!sessions || !host_.is_among(*sessions)) {
      static_cast<void>(host_.close());
      intake_.file_host_chunks(host_);
    }
  }
  if (applications_.is_open() && host_.is_open()) return report(true, "");
  open_sessions();
}

void LttngSource::give_up_session(const std::string& why) {
  report(false, why);
  for (SpooledSession* session : {&applications_, &host_}) {
    heartbeat_ = monotonic_now();
    static_cast<void>(session->close());
  }
  intake_.read_applications(applications_, last_rotation_);
  intake_.file_host_chunks(host_);
  next_check_ = 0;
}

void LttngSource::read_applications(bool forced) {
  const Nanos now = monotonic_now();
  const bool due = forced || now - last_rotation_ >= kIdleRotationPeriod || applications_.unread_bytes() > 0;
  if (!applications_.is_open() || !due) {
    read_until_ = std::max(read_until_, now - 3 * kFlushPeriod);
    return;
  }
  heartbeat_ = now;
  if (const auto rotated = applications_.rotate(); !rotated) return give_up_session(rotated.error().message);
  // After a write has failed, LTTng goes on as if nothing had happened and nothing more can be read.
  if (!intake_.read_applications(applications_, last_rotation_)) give_up_session("LTTng wrote a damaged chunk");
  last_rotation_ = read_until_ = now;
  recording_.prune();
}

void LttngSource::rotate_host(bool forced) {
  const Nanos now = monotonic_now();
  const std::uint64_t bytes = host_.unread_bytes();
  if (bytes == 0) last_host_rotation_ = now;
  if (!host_.is_open() || !(forced || bytes > kHostRotationBytes || now - last_host_rotation_ >= kHostRotationPeriod))
    return;
  heartbeat_ = last_host_rotation_ = now;
  if (!host_.rotate()) static_cast<void>(host_.close());
  sinks_.host_chunk_began();
  intake_.file_host_chunks(host_);
}

}  // namespace cmwatch
