#include "agent/sources/lttng/own_recording.h"

#include <fmt/core.h>
#include <sys/wait.h>

#include <csignal>
#include <filesystem>
#include <random>

#include "agent/sources/lttng/lttng_session.h"
#include "agent/sources/lttng/session_daemon.h"
#include "probes/common/clock.h"
#include "probes/common/files.h"

namespace cmwatch {
namespace {

namespace fs = std::filesystem;

constexpr Nanos kPatience = 30 * kSecond;
constexpr unsigned kDaemonAnswerSeconds = 10;

std::string prepare_output(const std::string& directory) {
  std::error_code error;
  fs::create_directories(directory, error);
  if (error) throw UsageError("cannot create " + directory + ": " + error.message());
  if (access(directory.c_str(), W_OK) != 0) throw UsageError(errno_error("cannot write to " + directory).message);
  if (!list_directory(directory).empty()) throw UsageError(directory + " is not empty; choose a new --output");
  return fs::canonical(directory);
}

// Root has one daemon for the whole host, and the last run to finish stops it. This keeps one run from doing so
// between another's finding the daemon and creating its session.
UniqueFd take_turn() {
  if (getuid() != 0) return {};
  for (const Nanos deadline = monotonic_now() + kPatience;; usleep(20'000)) {
    auto lock = lock_file("/run/cmwatch-run.lock");
    if (lock) return std::move(*lock);
    if (lock.error().code != EWOULDBLOCK || monotonic_now() > deadline) return {};
  }
}

// In a child, because liblttng-ctl would wait for ever for a daemon that is stopped.
bool daemon_answers() {
  const pid_t child = fork();
  if (child == 0) {
    alarm(kDaemonAnswerSeconds);
    static_cast<void>(list_sessions());
    _exit(0);
  }
  int status = 0;
  return child < 0 || waitpid(child, &status, 0) < 0 || WIFEXITED(status);
}

}  // namespace

// It delegates, so that the destructor stops the daemon if a later step throws.
OwnRecording::OwnRecording(const std::optional<std::string>& output) : OwnRecording() {
  path_ = output ? prepare_output(*output) : scratch_.path() + "/trace";
  const UniqueFd turn = take_turn();
  if (!session_daemon_reachable()) {
    private_daemon_ = getuid() != 0;
    if (private_daemon_) setenv("LTTNG_HOME", scratch_.path().c_str(), 1);
    start_session_daemon().or_throw();
  } else if (!daemon_answers()) {
    throw std::runtime_error("lttng-sessiond does not answer; resume or restart it");
  }
  // The tag is the upper half of each id, so that a shared daemon gives us this command's events alone.
  std::random_device entropy;
  const std::uint64_t tag = std::uniform_int_distribution<std::uint64_t>(1, std::uint64_t{1} << 30)(entropy);
  const std::string name = fmt::format("cmwatch-run-{}-{}", getpid(), tag);
  const std::string filter = fmt::format("id >= {} && id < {}", tag << 32, (tag + 1) << 32);
  create_session({.name = name, .output = path_, .filter = filter}).or_throw();
  session_ = name;
  setenv("CMWATCH_RUN_TAG", std::to_string(tag).c_str(), 1);
}

void OwnRecording::finish() {
  if (session_.empty()) return;
  const Result<> ended = daemon_answers() ? destroy_session(session_, kPatience) : Error{"lttng-sessiond is stopped"};
  session_.clear();
  if (!ended) {
    fmt::print(stderr, "cmwatch: the recording may lack its last events: {}\n", ended.error().message);
  } else if (getuid() == 0) {
    const UniqueFd turn = take_turn();
    if (const auto sessions = list_sessions(); sessions && sessions->empty()) stop_own_session_daemon();
  }
}

bool OwnRecording::empty() const { return !path_exists(path_ + "/ust/uid"); }

OwnRecording::~OwnRecording() {
  finish();
  if (private_daemon_) stop_own_session_daemon();
}

}  // namespace cmwatch
