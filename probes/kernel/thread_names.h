// Who a traced thread is. Answers are kept for a second, since a busy process raises thousands of events in one.
#pragma once

#include <functional>
#include <string>
#include <unordered_map>

#include "probes/common/procfs.h"
#include "probes/events/event.h"

namespace cmwatch::kernel {

// Kernel records carry thread ids of the host's pid namespace; inside another, /proc describes other processes.
bool in_host_pid_namespace();

class ThreadNames {
 public:
  struct Owner {
    std::uint32_t pid = 0;
    std::uint32_t uid = kUnknownUser;
    TextId name{};
    TextId workload{};
  };

  // `saved_names` gives tracefs's "TID NAME" lines, which outlive their threads.
  ThreadNames(std::function<std::string()> saved_names, std::uint32_t prober_uid)
      : saved_names_(std::move(saved_names)), prober_uid_(prober_uid) {}

  const Owner& identify(std::uint32_t tid, Nanos event_time);

 private:
  ProcessIdentity look_up(std::uint32_t tid) const;

  std::function<std::string()> saved_names_;
  std::uint32_t prober_uid_;
  bool use_proc_ = in_host_pid_namespace();
  std::unordered_map<std::uint32_t, Owner> known_;
  Nanos expiry_ = 0;
};

}  // namespace cmwatch::kernel
