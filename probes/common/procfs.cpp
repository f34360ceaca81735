#include "probes/common/procfs.h"

#include <sys/stat.h>
#include <sys/utsname.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>

#include "probes/common/files.h"
#include "probes/common/pod_names.h"

namespace cmwatch {
namespace {

std::string proc_path(std::uint32_t pid, const char* file) { return "/proc/" + std::to_string(pid) + "/" + file; }

std::string_view run_of(std::string_view text, std::size_t from, std::string_view characters) {
  text.remove_prefix(from);
  return text.substr(0, text.find_first_not_of(characters));
}

std::string pod_of(std::string_view cgroup) {
  constexpr std::size_t kShortestUid = 32;
  for (auto at = cgroup.find("pod"); at != std::string_view::npos; at = cgroup.find("pod", at + 1)) {
    std::string uid(run_of(cgroup, at + 3, "0123456789abcdef-_"));
    std::replace(uid.begin(), uid.end(), '_', '-');  // the systemd driver escapes dashes
    // podman's "libpod-ID" is a container.
    if (uid.size() >= kShortestUid && !uid.starts_with('-')) return "pod:" + uid;
  }
  return {};
}

// Since 26.05 a job's directory is its SLUID: an s and 13 digits of base 32. Slurm's own directories are beside it.
std::string_view sluid_of(std::string_view cgroup) {
  constexpr std::string_view kScope = "slurmstepd.scope/";
  constexpr std::size_t kDigits = 13;
  const auto scope = cgroup.find(kScope);
  if (scope == std::string_view::npos) return {};
  cgroup.remove_prefix(scope + kScope.size());
  const std::string_view directory = cgroup.substr(0, cgroup.find_first_of("/\n"));
  return directory.starts_with('s') && directory.size() == 1 + kDigits ? directory : std::string_view{};
}

}  // namespace

std::string workload_of_cgroup(std::string_view cgroup) {
  constexpr auto npos = std::string_view::npos;
  if (const auto job = cgroup.find("/job_"); job != npos && cgroup.find("slurm") != npos) {
    return std::string("slurm:").append(run_of(cgroup, job + 5, "0123456789"));
  }
  if (const auto sluid = sluid_of(cgroup); !sluid.empty()) return std::string("slurm:").append(sluid);
  if (std::string pod = pod_of(cgroup); !pod.empty()) return pod;
  for (const std::string_view suffix : {".service", ".scope"}) {
    const auto end = cgroup.rfind(suffix);
    if (end == npos) continue;
    const auto begin = cgroup.rfind('/', end) + 1;
    return std::string("unit:").append(cgroup.substr(begin, end + suffix.size() - begin));
  }
  return {};
}

std::string_view status_field(std::string_view status, std::string_view key) {
  const std::string marker = std::string("\n").append(key).append(":\t");
  const auto at = status.find(marker);
  if (at == std::string_view::npos) return {};
  status.remove_prefix(at + marker.size());
  return status.substr(0, status.find('\n'));
}

std::optional<ProcessIdentity> identify_thread(std::uint32_t tid) {
  const auto status = read_file(proc_path(tid, "status"));
  if (!status) return std::nullopt;
  const auto pid = static_cast<std::uint32_t>(std::atol(std::string(status_field(*status, "Tgid")).c_str()));
  std::string name = read_line(proc_path(pid, "comm"));
  if (name.empty()) return std::nullopt;
  thread_local PodNames pods;
  const std::string workload = workload_of_cgroup(read_file(proc_path(tid, "cgroup")).value_or({}));
  const auto uid = std::strtoul(std::string(status_field(*status, "Uid")).c_str(), nullptr, 10);
  return ProcessIdentity{pid, std::move(name), pods.name(workload), static_cast<std::uint32_t>(uid)};
}

std::uint64_t own_pid_namespace() {
  struct stat info {};
  return ::stat("/proc/self/ns/pid", &info) == 0 ? info.st_ino : 0;
}

bool process_runs(std::uint32_t pid) {
  const auto status = read_file(proc_path(pid, "status"));
  // With hidepid, /proc hides what signal 0 still finds.
  if (!status) return static_cast<pid_t>(pid) > 0 && (::kill(static_cast<pid_t>(pid), 0) == 0 || errno == EPERM);
  return !status_field(*status, "State").starts_with('Z') || status_field(*status, "Threads") != "1";
}

bool has_runnable_thread(std::uint32_t pid) {
  const std::string threads = proc_path(pid, "task/");
  return std::ranges::any_of(list_directory(threads), [&](const std::string& thread) {
    return status_field(read_file(threads + thread + "/status").value_or({}), "State").starts_with('R');
  });
}

const std::string& own_host_name() {
  static const std::string kName = [] {
    utsname system{};
    ::uname(&system);
    return std::string(system.nodename);
  }();
  return kName;
}

const std::string& boot_id() {
  static const std::string id = read_line("/proc/sys/kernel/random/boot_id");
  return id;
}

int possible_cpus() {
  const std::string ranges = read_line("/sys/devices/system/cpu/possible");
  if (ranges.empty()) return static_cast<int>(std::max(1L, sysconf(_SC_NPROCESSORS_CONF)));
  return std::atoi(ranges.c_str() + (ranges.find_last_of("-,") + 1)) + 1;
}

}  // namespace cmwatch
