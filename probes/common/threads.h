// A process's threads, from those files of /proc whose reader never waits for the process.
#pragma once

#include <cstdint>
#include <map>

namespace cmwatch {

struct ThreadState {
  char state = 0;             // as ps shows it
  std::int64_t cpu_time = 0;  // in nanoseconds

  // Lustre's waits are idle ones.
  bool is_uninterruptible() const { return state == 'D' || state == 'I'; }
};

// By thread id, and the first 1,024 at most. None if the process is gone or hidden.
std::map<std::uint32_t, ThreadState> threads_of(std::uint32_t pid);
// By the freezer of cgroup v2, whose threads seem to sleep.
bool is_frozen(std::uint32_t pid);

}  // namespace cmwatch
