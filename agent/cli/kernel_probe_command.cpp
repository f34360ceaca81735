#include <fmt/format.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <systemd/sd-daemon.h>

#include <filesystem>

#include "agent/cli/commands.h"
#include "agent/daemon/config.h"
#include "probes/common/files.h"
#include "probes/common/pod_names.h"
#include "probes/common/signals.h"
#include "probes/common/unix_socket.h"
#include "probes/events/text.h"
#include "probes/kernel/kernel_probe.h"

namespace cmwatch {
namespace {

constexpr mode_t kSocketMode = 0660;
constexpr mode_t kDirectoryUmask = 022;
constexpr int kNiceness = -10;

UniqueFd lock_socket(const std::string& socket) {
  ::umask(kDirectoryUmask);  // the agent must be able to reach the socket, whatever the caller's umask
  std::error_code ignored;   // taking the lock names the cause
  std::filesystem::create_directories(std::filesystem::path(socket).parent_path(), ignored);
  auto lock = lock_file(socket + ".lock");
  if (!lock && lock.error().code == EWOULDBLOCK) {
    throw std::runtime_error("another kernel probe is running: it serves " + socket);
  }
  return std::move(lock).or_throw();
}

UniqueFd listen_for(const Account& reader, const std::string& socket) {
  UniqueFd listener = listen_unix(socket, kSocketMode).or_throw();
  if (::lchown(socket.c_str(), 0, reader.gid) != 0) {
    throw std::runtime_error(errno_error("cannot give " + socket + " to the group of " + reader.name).message);
  }
  return listener;
}

void remove_sockets(const Config& config) {
  ::unlink(config.kernel_socket.c_str());
  ::unlink(config.wait_channels_socket().c_str());
}

// What works is the agent's to report. Only what is missing is worth a line here, and only where there is RDMA.
void log_coverage(const Coverage& coverage) {
  const bool whole = coverage.up && (coverage.abilities & ability::kSomeRefused) == 0;
  if (whole || !path_exists("/sys/class/infiniband")) return;
  std::fputs(fmt::format("cmwatch kernel-probe: {} is {}: {}\n", name(coverage.source),
                         coverage.up ? "partly down" : "down", printable(coverage.why_down, 1024))
                 .c_str(),
             stderr);
}

}  // namespace

int run_kernel_probe(const KernelProbeArguments& arguments) {
  const Config config = load_config(arguments.config);
  if (::geteuid() != 0) throw std::runtime_error("the kernel probe needs root, for tracefs and the kernel log");
  const UniqueFd stop = watch_signals({SIGTERM, SIGINT, SIGHUP});
  std::signal(SIGPIPE, SIG_IGN);  // a closed standard error must not leave kprobes behind
  const UniqueFd lock = lock_socket(config.kernel_socket);

  if (arguments.cleanup) {
    remove_sockets(config);
    kernel::TraceInstance::remove().or_throw();
    return kExitDone;
  }
  // A job wires up while its ranks fill every core, which is just when the buffers must be emptied. A niceness that
  // the operator chose stays.
  if (::getpriority(PRIO_PROCESS, 0) == 0) ::setpriority(PRIO_PROCESS, 0, kNiceness);
  PodNames pods;
  const auto each_second = [&pods] {
    sd_notify(0, "WATCHDOG=1");
    pods.share();
  };
  const auto wanted = config.qps ? kernel::Kprobes::all : kernel::Kprobes::all_but_qps;
  const Account agent = service_account(config);
  const UniqueFd wait_channels = listen_for(agent, config.wait_channels_socket());
  kernel::KernelProbe probe(
      listen_for(agent, config.kernel_socket),
      {.tracer = {config.kprobes ? wanted : kernel::Kprobes::none, config.kernel_buffer_kib, agent.uid},
       .heartbeat = each_second,
       .coverage_changed = log_coverage,
       .wait_channels = wait_channels.get()});
  sd_notify(0, "READY=1");
  probe.run(stop.get());
  sd_notify(0, "STOPPING=1");
  remove_sockets(config);
  return kExitDone;
}

}  // namespace cmwatch
