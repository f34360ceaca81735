#include "probes/kernel/thread_names.h"

#include <sys/stat.h>

#include "probes/common/clock.h"
#include "probes/events/text.h"

namespace cmwatch::kernel {
namespace {

std::uint64_t network_namespace_of(std::uint32_t tid) {
  struct stat info {};
  return ::stat(("/proc/" + std::to_string(tid) + "/ns/net").c_str(), &info) == 0 ? info.st_ino : 0;
}

}  // namespace

bool in_host_pid_namespace() {
  constexpr std::uint64_t kInitialPidNamespace = 0xeffffffc;  // PROC_PID_INIT_INO
  return own_pid_namespace() == kInitialPidNamespace || own_pid_namespace() == 0;
}

const ThreadNames::Owner& ThreadNames::identify(std::uint32_t tid, Nanos event_time) {
  // By the event's time, not ours: a probe that has fallen behind must not fall further by asking again.
  if (event_time > expiry_) {
    known_.clear();
    expiry_ = monotonic_now() + kSecond;
  }
  const auto [entry, added] = known_.try_emplace(tid);
  if (!added) return entry->second;
  ProcessIdentity who = look_up(tid);
  // The prober's failures are not counted, and any process can take its name.
  if (who.name == kProberName && who.uid != 0 && who.uid != prober_uid_) who.name += "?";
  return entry->second = {who.pid, who.uid, who.name, who.workload};
}

ProcessIdentity ThreadNames::look_up(std::uint32_t tid) const {
  if (auto identity = use_proc_ ? identify_thread(tid) : std::nullopt) {
    static const std::uint64_t kHosts = network_namespace_of(1);
    if (const std::uint64_t its = network_namespace_of(tid); its != 0 && kHosts != 0 && its != kHosts) {
      identity->workload += (identity->workload.empty() ? "netns:" : " netns:") + std::to_string(its);
    }
    return std::move(*identity);
  }
  const std::string saved = "\n" + saved_names_();
  const std::string_view thread = until_any(after(saved, "\n" + std::to_string(tid) + " "), "\n");
  return {.pid = tid, .name = thread == "<...>" ? std::string{} : std::string(thread)};
}

}  // namespace cmwatch::kernel
