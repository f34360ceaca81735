// Loads no module and sets no kprobe.
#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <sys/statvfs.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <filesystem>

#include "agent/cli/agent_socket.h"
#include "agent/cli/checklist.h"
#include "agent/cli/commands.h"
#include "agent/daemon/config.h"
#include "agent/sources/devices/netlink_source.h"
#include "agent/sources/devices/sysfs_source.h"
#include "agent/sources/kernel/probe_client.h"
#include "exporters/fault_text.h"
#include "probes/common/clock.h"
#include "probes/common/files.h"
#include "probes/common/unix_socket.h"
#include "probes/events/text.h"
#include "probes/kernel/kernel_symbols.h"
#include "probes/kernel/thread_names.h"

namespace cmwatch {
namespace {

constexpr Nanos kProbePatience = 3 * kSecond;

bool can_run(const std::string& program) {
  if (contains(program, "/")) return ::access(program.c_str(), X_OK) == 0;
  const char* path = std::getenv("PATH");
  for (std::string_view rest = path != nullptr ? path : "/usr/bin:/bin"; !rest.empty();) {
    if (::access(fmt::format("{}/{}", take_until(rest, ':'), program).c_str(), X_OK) == 0) return true;
  }
  return false;
}

bool is_root() { return ::geteuid() == 0; }

void check_devices(Checklist& report) {
  std::vector<std::string> devices;
  bool counters = false;
  SysfsSource().poll(
      [&](const Event& event) {
        if (event.is<DeviceSeen>()) devices.push_back(event.device);
        counters = counters || event.is<CmCounter>();
      },
      true);
  if (devices.empty()) {
    return report.fail("RDMA devices", "none", "load the adapter's driver, and check with `rdma link`");
  }
  report.ok("RDMA devices", fmt::format("{}", fmt::join(devices, ", ")));
  if (counters) {
    report.ok("CM counters", "readable");
  } else {
    report.warn("CM counters", "none in sysfs", "`modprobe ib_cm`; iWARP devices never have them");
  }
  if (::access("/dev/infiniband/rdma_cm", R_OK | W_OK) == 0) {
    report.ok("user-space CM", "/dev/infiniband/rdma_cm is usable");
  } else {
    report.warn("user-space CM", errno_error("/dev/infiniband/rdma_cm").message,
                "`modprobe rdma_ucm`; rdma-core's udev rules open it to all users");
  }
  std::string why_down;
  std::size_t ids = 0;
  NetlinkSource().poll(
      [&](const Event& event) {
        if (const auto* coverage = event.as<Coverage>()) why_down = coverage->why_down;
        if (event.is<IdListed>()) ++ids;
      },
      true);
  report.ok("QP queries", rdma_netlink::kernel_guards_qp_queries()
                              ? "the kernel has the fix for CVE-2026-92512"
                              : "the kernel lacks the fix for CVE-2026-92512, so the agent asks less; see qps.md");
  if (why_down.empty()) return report.ok("RDMA netlink", counted(ids, "CM id"));
  report.warn("RDMA netlink", why_down, "allow AF_NETLINK sockets, in the network namespace that has the devices");
}

std::string tracepoint_remedy() {
  if (kernel::module_generation("rdma_cm") == 0)
    return "`modprobe rdma_cm`, and run the probe as root with tracefs writable";
  return "use an rdma_cm that has its tracepoints: OFED leaves them out on Oracle's UEK, and the kernel's own modules "
         "or Oracle's RHCK have them";
}

constexpr const char* kLockdownRemedy = "boot with lockdown=integrity";

void check_tracefs(Checklist& report, const Config& config) {
  if (kernel::is_locked_down()) return report.warn("tracefs", kernel::kLockedDown, kLockdownRemedy);
  std::string top = "/sys/kernel/tracing/";
  if (!path_exists(top + "instances")) top = "/sys/kernel/debug/tracing/";
  if (::access((top + "instances").c_str(), W_OK) != 0) {
    return report.warn("tracefs", "not mounted, or read-only", "`mount -t tracefs tracefs /sys/kernel/tracing`");
  }
  if (path_exists(top + "events/rdma_cma")) {
    report.ok("tracefs", "has the rdma_cma tracepoints");
  } else {
    report.warn("tracefs", "has no rdma_cma tracepoints", tracepoint_remedy());
  }
  if (!config.kprobes) {
    report.warn("kprobe", "switched off: destroy timeouts are a lower bound", "set kernel.kprobes to true");
  } else if (!path_exists(top + "kprobe_events")) {
    report.warn("kprobe", "not in this kernel", "use a kernel with CONFIG_KPROBE_EVENTS");
  } else {
    report.ok("kprobe", "available");
  }
}

// Without a running probe, these say what one would find.
void check_kernel_features(Checklist& report, const Config& config) {
  check_tracefs(report, config);
  if (UniqueFd(::open("/dev/kmsg", O_RDONLY | O_NONBLOCK | O_CLOEXEC))) {
    report.ok("kmsg", "readable");
  } else {
    report.warn("kmsg", errno_error("/dev/kmsg").message, "give the probe /dev/kmsg and CAP_SYSLOG");
  }
}

std::map<Source, Coverage> ask_probe(const std::string& socket) {
  std::map<Source, Coverage> coverage;
  bool caught_up = false;
  ProbeClient client(socket, {});
  for (const Nanos deadline = monotonic_now() + kProbePatience; !caught_up && monotonic_now() < deadline;) {
    client.poll([&](const Event& event) {
      if (const auto* state = event.as<Coverage>()) coverage[state->source] = *state;
      caught_up = caught_up || (event.is<Tick>() && !coverage.empty());
    });
    if (client.fd() < 0) break;
    pollfd readable{client.fd(), POLLIN, 0};
    if (!caught_up) ::poll(&readable, 1, 100);
  }
  return coverage;
}

std::string remedy_for(const Coverage& state) {
  const Source source = state.source;
  if (state.up) return "nothing on this host; the rest works, and kernel-probe.md says what each signal gives";
  if (contains(state.why_down, "lockdown")) return kLockdownRemedy;
  if (contains(state.why_down, "clock source")) return "use another, such as tsc, and see why the kernel gave that up";
  if (contains(state.why_down, "do not fire")) return "set both to 1";
  if (source == Source::tracefs)
    return contains(state.why_down, "rdma_cm ") ? tracepoint_remedy() : "run the probe as root with tracefs writable";
  if (source == Source::kmsg) return "give the probe /dev/kmsg and CAP_SYSLOG";
  return "set kernel.kprobes to true, on a kernel with CONFIG_KPROBE_EVENTS";
}

void check_kernel(Checklist& report, const Config& config) {
  if (!config.kernel) {
    return report.warn("kernel probe", "switched off: only traced applications are seen", "set kernel.enabled to true");
  }
  bool kprobes_work = config.kprobes && !kernel::is_locked_down();
  if (const auto connection = connect_unix(config.kernel_socket); connection) {
    const auto coverage = ask_probe(config.kernel_socket);
    if (coverage.empty()) {
      report.warn("kernel probe", "does not answer", "restart it");
    } else {
      report.ok("kernel probe", "serves " + config.kernel_socket);
    }
    for (const auto& [source, state] : coverage) {
      if (source == Source::kprobe) kprobes_work = state.up;
      if (state.up && (state.abilities & ability::kSomeRefused) == 0) {
        report.ok(name(source), "delivering");
      } else {
        report.warn(name(source), state.why_down, remedy_for(state));
      }
    }
  } else {
    report.warn("kernel probe", connection.error().message,
                connection.error().code == EACCES
                    ? "run this as root, or as the agent's user"
                    : "start `cmwatch agent` as root, or `cmwatch kernel-probe` beside an unprivileged agent");
    if (is_root()) check_kernel_features(report, config);
  }
  if (kprobes_work && kernel::kernel_has_function("cm_destroy_id")) {
    report.ok("destroy timeouts", "a kprobe can time cm_destroy_id from entry to return");
  } else if (kernel::kernel_has_function("cm_destroy_id_wait_timeout")) {
    report.warn("destroy timeouts", "only the kernel's log shows a hang, on new kernels after 86 s",
                config.kprobes ? "let kprobes work, as said above" : "set kernel.kprobes to true");
  } else {
    report.warn("destroy timeouts", "no kprobe times cm_destroy_id, and the kernel logs no hang",
                "`modprobe ib_cm`, and let kprobes work");
  }
  if (read_line("/proc/sys/kernel/kptr_restrict") == "2") {
    report.warn("module names",
                "kernel.kptr_restrict is 2, so a kernel connect that fails at once has an unknown module",
                "set it to 1, which hides the kernel's addresses from all but root");
  }
  if (!kernel::in_host_pid_namespace()) {
    report.warn("owners", "inside a pid namespace: no jobs, pods or kernel stacks", "share the host's pid namespace");
  }
}

void check_state_directory(Checklist& report, const Config& config) {
  const std::string state = config.state_dir.empty() ? default_state_dir() : config.state_dir;
  std::filesystem::path existing = std::filesystem::absolute(state);
  while (!path_exists(existing) && existing.has_relative_path()) existing = existing.parent_path();
  struct statvfs space {};
  // An ordinary user asks about a job, beside an agent that is another's.
  if (!is_root() && path_exists(socket_path(state, AgentPage::status, true)) && ::access(existing.c_str(), W_OK) != 0)
    return;
  if (::access(existing.c_str(), W_OK) != 0 || ::statvfs(existing.c_str(), &space) != 0) {
    return (report.*(config.state_dir.empty() && !is_root() ? &Checklist::warn : &Checklist::fail))(
        "state directory", errno_error(existing).message,
        "run this as the agent's user, or set state_dir to a directory that it may write");
  }
  const std::size_t free_mib = (space.f_bavail * space.f_frsize) >> 20U;
  const std::string detail = fmt::format("{}, {} MiB free", state, free_mib);
  if (free_mib >= config.recording_max_mib) return report.ok("state directory", detail);
  report.warn("state directory", detail, "free some space, or lower recording.max_mib");
}

void check_qps(Checklist& report, const nlohmann::json& status) {
  const int level = status.at("coverage").value("qps", 0);
  if (level == 2) return report.ok("connected QPs", "followed on every device, with or without the CM");
  auto limits = status.value("qp_limits", std::vector<std::string>{});
  if (!status.at("sources").at("kprobe").at("up").get<bool>()) limits.insert(limits.begin(), "the kprobes are down");
  if (limits.empty()) limits.emplace_back("some device has not been listed");
  report.warn("connected QPs", fmt::format("{}: {}", level == 0 ? "blind" : "partly seen", fmt::join(limits, "; ")),
              "owners and peers need the kernel probe, and causes need the driver's counters; see qps.md");
}

void check_running_agent(Checklist& report, const Config& config) {
  const auto reply = ask_agent(
      likely_state_dirs(config.state_dir.empty() ? std::nullopt : std::optional(config.state_dir)), AgentPage::status);
  if (!reply && reply.error().code != ETIMEDOUT)
    return report.warn("agent", "none is within reach", "start `cmwatch agent`");
  const auto status = nlohmann::json::parse(reply ? *reply : "", nullptr, false);
  if (!status.is_object())
    return report.fail("agent", "it runs, and does not answer",
                       "see whether it is stopped, read its log, and restart it");
  report.ok("agent", "answers");
  check_qps(report, status);
}

void check_agent_settings(Checklist& report, const Config& config) {
  if (is_root()) {
    try {
      report.ok("agent's user", service_account(config).name);
    } catch (const UsageError& error) {
      report.fail("agent's user", error.what(), "create that user, or change `user` in the configuration");
    }
  }
  if (config.hook.empty()) return;
  if (can_run(config.hook.front())) return report.ok("incident hook", config.hook.front());
  report.fail("incident hook", config.hook.front() + " is not an executable", "correct incidents.hook");
}

void print_checklist(const Checklist& report, bool as_json) {
  auto checks = nlohmann::ordered_json::array();
  for (const auto& [result, subject, detail, remedy] : report.items()) {
    checks.push_back({{"result", lower_case(result)},
                      {"subject", subject},
                      {"detail", printable(detail, 1024)},
                      {"fix", or_null(remedy)}});
    if (as_json) continue;
    fmt::print("{:<5} {:<17} {}\n", result, subject, printable(detail, 1024));
    if (!remedy.empty()) fmt::print("{:<23} fix: {}\n", "", remedy);
  }
  if (as_json) fmt::print("{}\n", nlohmann::ordered_json{{"version", 1}, {"checks", checks}}.dump(2));
}

}  // namespace

int run_doctor(const DoctorArguments& arguments) {
  Config config = load_config(arguments.config);
  config.state_dir = arguments.state_dir.value_or(config.state_dir);
  Checklist report;
  check_devices(report);
  check_job(report);
  check_kernel(report, config);
  check_lttng(report);
  check_state_directory(report, config);
  check_agent_settings(report, config);
  check_running_agent(report, config);
  print_checklist(report, arguments.format == "json");
  return std::ranges::count(report.items(), "FAIL", &Checklist::Item::result) > 0 ? kExitFailed : kExitDone;
}

}  // namespace cmwatch
