// cmwatch run: a command under the preload probe.
#include <fmt/core.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <csignal>
#include <filesystem>

#include "agent/cli/commands.h"
#include "agent/cli/offline_analysis.h"
#include "agent/sources/lttng/own_recording.h"
#include "exporters/report/render.h"
#include "probes/common/child_process.h"
#include "probes/common/files.h"
#include "probes/common/unix_socket.h"
#include "probes/events/text.h"
#include "probes/runtime/tracer.h"

namespace cmwatch {
namespace {

// As a shell has them.
constexpr int kExitNotExecutable = 126;
constexpr int kExitNotFound = 127;
constexpr int kExitSignalBase = 128;

bool agent_runs() {
  const auto answers = [](const std::string& scope) {
    const auto socket = connect_unix("@cmwatch-agent-" + scope);
    return socket || socket.error().code == EAGAIN;
  };
  return answers("all") || answers(std::to_string(getuid()));
}

// Last, because some libraries, such as a sanitizer's, have to come first.
void append_to_list(const char* variable, const std::string& entry) {
  const char* current = std::getenv(variable);
  const std::string before = current != nullptr ? current : "";
  if (contains(":" + before + ":", ":" + entry + ":")) return;
  setenv(variable, (before.empty() ? entry : before + ":" + entry).c_str(), 1);
}

void preload_probe() {
  const std::string found = runtime::find_module("libcmwatch-preload.so");
  if (!path_exists(found)) throw std::runtime_error("the preload library is missing: " + found);
  const std::filesystem::path library = std::filesystem::canonical(found);
  if (contains(library.native(), ":")) throw std::runtime_error("cannot preload from a path with a colon: " + found);
  const bool splits = contains(library.native(), " ");  // LD_PRELOAD splits at spaces; the search path does not
  if (splits) append_to_list("LD_LIBRARY_PATH", library.parent_path());
  append_to_list("LD_PRELOAD", splits ? library.filename() : library);
}

int cannot_run(const Error& error) {
  fmt::print(stderr, "cmwatch: {}\n", printable(error.message, 4096));
  return error.code == ENOENT ? kExitNotFound : kExitNotExecutable;
}

// From here on they wait for us, so that a recording is always ended.
sigset_t hold_signals() {
  std::signal(SIGCHLD, SIG_DFL);
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2}) sigaddset(&signals, signal);
  sigprocmask(SIG_BLOCK, &signals, nullptr);
  return signals;
}

int relay_signals_until_exit(ChildProcess& child, const sigset_t& signals) {
  while (true) {
    if (const auto status = child.wait(0)) return *status;
    siginfo_t received{};
    const int signal = sigwaitinfo(&signals, &received);
    const bool from_keyboard = received.si_code == SI_KERNEL && signal != SIGHUP;  // the command has had it too
    if (signal > 0 && signal != SIGCHLD && !from_keyboard) kill(child.pid(), signal);
  }
}

void print_summary(const OwnRecording& recording) try {
  if (recording.empty()) return fmt::print(stderr, "cmwatch: the command made no CM call that could be traced\n");
  OfflineAnalysis analysis({});
  analysis.read({recording.path()});
  fmt::print(stderr, "\n{}", render_text(analysis.finish()));
} catch (const std::exception& error) {  // the command's status still stands
  fmt::print(stderr, "cmwatch: no summary: {}\n", printable(error.what(), 4096));
}

Result<int> record(const RunArguments& arguments) {
  const sigset_t signals = hold_signals();
  OwnRecording recording(arguments.output);
  preload_probe();
  auto child = ChildProcess::spawn(arguments.command);
  if (!child) return child.error();
  std::signal(SIGPIPE, SIG_IGN);
  const int status = relay_signals_until_exit(*child, signals);
  recording.finish();
  print_summary(recording);
  return status;
}

// A shell treats a death by signal differently from any exit status, so we die the same way.
int pass_on(int status) {
  if (WIFEXITED(status)) return WEXITSTATUS(status);
  const int signal = WTERMSIG(status);
  const rlimit no_core{};
  setrlimit(RLIMIT_CORE, &no_core);
  std::signal(signal, SIG_DFL);
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, signal);
  sigprocmask(SIG_UNBLOCK, &only, nullptr);
  raise(signal);
  return kExitSignalBase + signal;
}

}  // namespace

int run_command(const RunArguments& arguments) {
  if (arguments.command.empty()) throw UsageError("run needs a command: cmwatch run -- COMMAND...");
  if (!arguments.output && agent_runs()) {
    preload_probe();
    const auto argv = argument_pointers(arguments.command);
    execvp(argv[0], argv.data());
    const int error = errno;
    return cannot_run(errno_error("cannot run " + arguments.command[0], error));
  }
  const Result<int> status = record(arguments);
  return status ? pass_on(*status) : cannot_run(status.error());
}

}  // namespace cmwatch
