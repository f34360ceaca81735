#include "probes/kernel/owner_watch.h"

#include <sys/socket.h>

#include <algorithm>
#include <csignal>

#include "probes/common/clock.h"
#include "probes/common/files.h"
#include "probes/common/threads.h"
#include "probes/common/unix_socket.h"
#include "probes/kernel/device_holders.h"
#include "probes/kernel/thread_names.h"

namespace cmwatch::kernel {
namespace {

constexpr std::size_t kMaxOwners = 32'768;

bool is_launcher(std::uint32_t thread) {
  constexpr std::array kLaunchers{"slurmstepd", "slurmd",  "srun",    "mpirun",          "mpiexec",
                                  "orterun",    "orted",   "prte",    "hydra_pmi_proxy", "torchrun",
                                  "pt_elastic", "pbs_mom", "systemd", "containerd-shim", "conmon",
                                  "runc",       "crun",    "timeout"};
  const auto sender = identify_thread(thread);
  return sender &&
         std::ranges::any_of(kLaunchers, [&](std::string_view name) { return sender->name.starts_with(name); });
}

}  // namespace

void OwnerWatch::start() {
  if (!in_host_pid_namespace()) return;
  for (const ProcessIdentity& who : holders_of({})) adopt(who);
}

void OwnerWatch::tell_wait_channels(int listener) const {
  constexpr Nanos kLongestSearch = 100 * kMillisecond;  // the trace buffers fill meanwhile
  UniqueFd asker = accept_connection(listener);
  if (!asker) return;
  const Nanos deadline = monotonic_now() + kLongestSearch;
  std::string lines;
  for (auto owner = owners_.begin(); owner != owners_.end() && monotonic_now() < deadline; ++owner) {
    for (const auto& [tid, thread] : threads_of(owner->first)) {
      if (tid == owner->first || thread.is_uninterruptible())
        lines += std::to_string(tid) + " " + read_line("/proc/" + std::to_string(tid) + "/wchan") + "\n";
    }
  }
  for (int i = 0; i < SOMAXCONN && asker; ++i, asker = accept_connection(listener))
    ::send(asker.get(), lines.data(), lines.size(), MSG_NOSIGNAL);
}

void OwnerWatch::adopt(const ProcessIdentity& who) {
  if (owners_.size() < kMaxOwners) owners_.try_emplace(who.pid, Owner{who});
}

Event OwnerWatch::end_of(const Owner& owner, Nanos time, int status) {
  return {.time = time,
          .origin = Origin::kprobe,
          .pid = owner.who.pid,
          .uid = owner.who.uid,
          .process = owner.who.name,
          .workload = owner.who.workload,
          .payload = ProcessEnded{status, owner.by}};
}

bool OwnerWatch::admit(Event& event) {
  const auto* sign = event.as<ProcessSign>();
  if (sign == nullptr) {
    const auto* coverage = event.as<Coverage>();
    if (coverage != nullptr && coverage->source == Source::kprobe)
      sees_ends_ = coverage->up && (coverage->abilities & ability::kProcessEnds) != 0;
    if (coverage != nullptr || event.is<Loss>()) {
      for (auto& [pid, owner] : owners_) owner.is_doubted = true;
    }
    const bool connects = event.is<QpMoved>() || event.is<MessageSent>() || event.is<IwarpConnectBegan>();
    if (connects && event.pid != 0 && !owners_.contains(event.pid) && !event.process.starts_with("kworker/"))
      adopt({event.pid, event.process, event.workload, event.uid});
    return true;
  }
  auto known = owners_.find(sign->thread);
  if (known == owners_.end() && sign->news == ProcessNews::chosen_by_oom_killer)
    known = owners_.find(identify_thread(sign->thread).value_or(ProcessIdentity()).pid);
  if (known == owners_.end()) return false;
  Owner& owner = known->second;
  if (sign->news == ProcessNews::exiting) {
    event = end_of(owner, event.time, sign->status);
    owners_.erase(known);
    return true;
  }
  if (sign->news == ProcessNews::chosen_by_oom_killer) {
    owner.by = KilledBy::oom_killer;
  } else if (owner.by == KilledBy::unknown && is_launcher(event.tid)) {
    owner.by = KilledBy::launcher;
  }
  return false;
}

void OwnerWatch::check(Nanos now, const EventSink& sink) {
  static const bool kSeesPids = in_host_pid_namespace();
  for (auto at = owners_.begin(); at != owners_.end() && kSeesPids;) {
    Owner& owner = at->second;
    // A second later, the record of any other status has come.
    if (!owner.is_gone) {
      owner.is_gone = ::kill(static_cast<pid_t>(at->first), 0) != 0 && errno == ESRCH;
      owner.is_doubted = owner.is_doubted && owner.is_gone;
      ++at;
      continue;
    }
    if (sees_ends_ && !owner.is_doubted) sink(end_of(owner, now, 0));
    at = owners_.erase(at);
  }
}

}  // namespace cmwatch::kernel
