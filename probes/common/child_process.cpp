#include "probes/common/child_process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <csignal>

#include "probes/common/clock.h"
#include "probes/common/handle.h"

namespace cmwatch {

std::vector<char*> argument_pointers(const std::vector<std::string>& arguments) {
  std::vector<char*> pointers;
  pointers.reserve(arguments.size() + 1);
  for (const auto& argument : arguments) pointers.push_back(const_cast<char*>(argument.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

std::string written_to(int file, std::size_t limit) {
  struct stat info {};
  std::string text(::fstat(file, &info) == 0 ? std::min(limit, static_cast<std::size_t>(info.st_size)) : 0, '\0');
  text.resize(static_cast<std::size_t>(std::max<ssize_t>(::pread(file, text.data(), text.size(), 0), 0)));
  return text;
}

Result<std::string> output_of(const std::vector<std::string>& arguments, std::int64_t timeout_ns) {
  const UniqueFd output(::memfd_create("output", MFD_CLOEXEC));
  const UniqueFd errors(::memfd_create("errors", MFD_CLOEXEC));
  if (!output || !errors) return errno_error("cannot run " + arguments[0]);
  auto child = ChildProcess::spawn(arguments, {.output = output.get(), .errors = errors.get()});
  if (!child) return child.error();
  const auto status = child->wait(timeout_ns);
  if (status == 0) return written_to(output.get(), std::size_t{16} << 20U);
  if (!status) child->stop(0);
  const std::string said = written_to(errors.get(), 256) + written_to(output.get(), 256);
  return Error{arguments[0] + (status ? " failed: " + said.substr(0, said.find('\n')) : " did not answer in time")};
}

Result<ChildProcess> ChildProcess::spawn(const std::vector<std::string>& arguments, const SpawnOptions& options) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  const Handle<posix_spawn_file_actions_t, posix_spawn_file_actions_destroy> actions_owner(&actions);
  if (options.input >= 0) posix_spawn_file_actions_adddup2(&actions, options.input, STDIN_FILENO);
  if (options.quiet) {
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
    posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
  }
  if (options.output >= 0) posix_spawn_file_actions_adddup2(&actions, options.output, STDOUT_FILENO);
  if (options.errors >= 0) posix_spawn_file_actions_adddup2(&actions, options.errors, STDERR_FILENO);
  if (options.own_group) posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);

  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  const Handle<posix_spawnattr_t, posix_spawnattr_destroy> attributes_owner(&attributes);
  sigset_t signals;
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  sigaddset(&signals, SIGPIPE);
  posix_spawnattr_setsigdefault(&attributes, &signals);
  posix_spawnattr_setflags(&attributes, static_cast<short>(POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF |
                                                           (options.own_group ? POSIX_SPAWN_SETPGROUP : 0)));
  pid_t pid = 0;
  const auto argv = argument_pointers(arguments);
  if (const int error = posix_spawnp(&pid, arguments.at(0).c_str(), &actions, &attributes, argv.data(), environ)) {
    return errno_error("cannot run " + arguments[0], error);
  }
  return ChildProcess(pid, options.own_group);
}

ChildProcess::ChildProcess(ChildProcess&& other) noexcept
    : pid_(other.pid_), own_group_(other.own_group_), status_(std::exchange(other.status_, 0)) {}

ChildProcess::~ChildProcess() { stop(5'000'000'000); }

std::optional<int> ChildProcess::wait(std::int64_t timeout_ns) {
  const std::int64_t deadline = monotonic_now() + timeout_ns;
  while (!status_) {
    int status = 0;
    if (::waitpid(pid_, &status, WNOHANG) != 0) {
      status_ = status;
    } else if (monotonic_now() >= deadline) {
      break;
    } else {
      ::usleep(10'000);
    }
  }
  return status_;
}

void ChildProcess::stop(std::int64_t grace_ns) {
  if (wait(0)) return;
  const pid_t target = own_group_ ? -pid_ : pid_;
  ::kill(target, SIGTERM);
  if (wait(grace_ns) && !own_group_) return;
  ::kill(target, SIGKILL);
  wait(1'000'000'000);  // a task stuck in the kernel must not hold us
}

}  // namespace cmwatch
