#include "probes/common/threads.h"

#include <cstdlib>

#include "probes/common/files.h"
#include "probes/common/procfs.h"

namespace cmwatch {

std::map<std::uint32_t, ThreadState> threads_of(std::uint32_t pid) {
  constexpr std::size_t kMaxThreads = 1024;
  const std::string tasks = "/proc/" + std::to_string(pid) + "/task/";
  std::map<std::uint32_t, ThreadState> threads;
  for (const std::string& tid : list_directory(tasks)) {
    if (threads.size() >= kMaxThreads) break;
    const std::string status = read_file(tasks + tid + "/status").value_or({});
    const std::string_view state = status_field(status, "State");
    if (state.empty()) continue;
    threads[static_cast<std::uint32_t>(std::stoul(tid))] = {state.front(),
                                                            std::atoll(read_line(tasks + tid + "/schedstat").c_str())};
  }
  return threads;
}

bool is_frozen(std::uint32_t pid) {
  const std::string groups = "\n" + read_file("/proc/" + std::to_string(pid) + "/cgroup").value_or({});
  const auto at = groups.find("\n0::/");
  if (at == std::string::npos) return false;
  const std::string group = groups.substr(at + 4, groups.find('\n', at + 1) - at - 4);
  return read_file("/sys/fs/cgroup" + group + "/cgroup.events").value_or({}).find("frozen 1") != std::string::npos;
}

}  // namespace cmwatch
