#include "agent/daemon/supervisor.h"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <array>
#include <cstdlib>
#include <filesystem>

#include "agent/daemon/state_directory.h"
#include "agent/sources/lttng/session_daemon.h"
#include "probes/common/child_process.h"
#include "probes/common/clock.h"
#include "probes/common/files.h"
#include "probes/common/unix_socket.h"

namespace cmwatch {
namespace {

constexpr int kChannel = 3;

// Spaces out the tries at something that keeps failing.
class Backoff {
 public:
  bool due() {
    const Nanos now = monotonic_now();
    if (now < next_) return false;
    pause_ = now - next_ > 10 * kSecond ? kSecond / 2 : std::min(2 * pause_, 60 * kSecond);
    next_ = now + pause_;
    return true;
  }

 private:
  Nanos next_ = -kLatestTime;
  Nanos pause_ = 0;
};

class Keeper {
 public:
  explicit Keeper(const SupervisorOptions& options) : options_(options) {}

  void run() {
    keep_probe(false);
    const auto daemon = keep_daemon();
    const Nanos deadline = monotonic_now() + 30 * kSecond;
    while (probe_ && !probe_->wait(50 * kMillisecond) && !connect_unix(options_.kernel_socket) &&
           monotonic_now() < deadline) {
    }
    const std::string report = (probe_ ? "p" : "-") + (daemon ? "" : daemon.error().message);
    send(kChannel, report.data(), report.size(), MSG_NOSIGNAL);

    for (pollfd agent{kChannel, POLLIN, 0};;) {
      char request = 0;
      if (poll(&agent, 1, 1000) > 0 && recv(kChannel, &request, 1, 0) <= 0) return;
      if (request != 0) stop_own_session_daemon();
      keep_probe(true);
      static_cast<void>(keep_daemon());
    }
  }

 private:
  void keep_probe(bool quiet) {
    if (options_.kernel_socket.empty() || (probe_ && !probe_->wait(0))) return;
    if (!probe_backoff_.due() || connect_unix(options_.kernel_socket)) return;
    std::vector<std::string> command{executable_, "kernel-probe"};
    if (options_.config) command.insert(command.end(), {"--config", *options_.config});
    probe_.reset();
    if (auto started = ChildProcess::spawn(command, {.quiet = quiet, .own_group = true}))
      probe_.emplace(std::move(*started));
  }

  Result<> keep_daemon() {
    if (system_daemon_reachable() || !daemon_backoff_.due()) return {};
    return start_session_daemon(options_.tracing_group);
  }

  const SupervisorOptions& options_;
  std::string executable_ = in_portable_tree("bin/cmwatch").value_or(std::filesystem::read_symlink("/proc/self/exe"));
  std::optional<ChildProcess> probe_;
  Backoff probe_backoff_;
  Backoff daemon_backoff_;
};

[[noreturn]] void supervise(int channel, const SupervisorOptions& options) {
  // The agent's lock and port must be free the moment that it dies.
  dup2(channel, kChannel);
  closefrom(kChannel + 1);
  prctl(PR_SET_NAME, "cmwatch-keeper");
  unsetenv("NOTIFY_SOCKET");
  try {
    Keeper(options).run();
  } catch (const std::exception&) {  // the agent reports its sources as down
  }
  if (!options.mount_point.empty()) unmount_state_directory(options.mount_point);
  _exit(0);
}

}  // namespace

Supervisor::Supervisor(const SupervisorOptions& options) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0 || (pid_ = fork()) < 0) {
    throw std::runtime_error(errno_error("cannot start a process").message);
  }
  if (pid_ == 0) supervise(ends[1], options);
  close(ends[1]);
  channel_.reset(ends[0]);
  std::array<char, 1024> report{};
  if (recv(channel_.get(), report.data(), report.size() - 1, 0) <= 0) return;
  started_probe_ = report[0] == 'p';
  daemon_problem_ = &report[1];
}

void Supervisor::replace_daemon() const { send(channel_.get(), "r", 1, MSG_NOSIGNAL | MSG_DONTWAIT); }

void Supervisor::stop() {
  if (pid_ <= 0) return;
  shutdown(channel_.get(), SHUT_WR);
  waitpid(std::exchange(pid_, -1), nullptr, 0);
}

}  // namespace cmwatch
