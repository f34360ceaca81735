// Who a process is, from /proc.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace cmwatch {

struct ProcessIdentity {
  std::uint32_t pid = 0;
  std::string name{};
  std::string workload{};
  std::uint32_t uid = UINT32_MAX;  // the real one; this value if it is unknown
};

// The process that `tid` is a thread of. Its pod is "pod:<namespace>/<name>" where that is known.
std::optional<ProcessIdentity> identify_thread(std::uint32_t tid);
// "slurm:<job>", "pod:<uid>" or "unit:<name>" from the text of /proc/PID/cgroup; empty if it names none.
std::string workload_of_cgroup(std::string_view cgroup);
// The value of one "Key:\tvalue" line of /proc/PID/status.
std::string_view status_field(std::string_view status, std::string_view key);
// The inode of our pid namespace, as LTTng's pid_ns context gives it.
std::uint64_t own_pid_namespace();
// False once the process is gone or a zombie.
bool process_runs(std::uint32_t pid);
// Whether any of its threads runs, or waits for a processor.
bool has_runnable_thread(std::uint32_t pid);
int possible_cpus();
const std::string& boot_id();
const std::string& own_host_name();

}  // namespace cmwatch
