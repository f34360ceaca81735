#include "agent/sources/lttng/process_watch.h"

#include <algorithm>
#include <sstream>

#include "probes/common/clock.h"
#include "probes/common/files.h"
#include "probes/common/procfs.h"
#include "probes/events/text.h"

namespace cmwatch {
namespace {

constexpr std::size_t kMaxProcesses = 65536;
constexpr std::size_t kMaxHeirs = 256;
// A child announces itself only once it has registered with LTTng, which may be after its parent has gone.
constexpr Nanos kHeirDelay = 10 * kSecond;

// librdmacm's descriptors close on exec.
bool runs_without_exec(std::uint32_t pid) {
  constexpr unsigned kForkedWithoutExec = 0x40;  // PF_FORKNOEXEC
  if (!process_runs(pid)) return false;
  const auto stat = read_file("/proc/" + std::to_string(pid) + "/stat");
  if (!stat) return true;  // hidepid
  std::istringstream fields(stat->substr(stat->rfind(')') + 1));
  std::string flags;
  for (int field = 3; field <= 9; ++field) fields >> flags;
  return (leading_number<unsigned>(flags).value_or(0) & kForkedWithoutExec) != 0;
}

// The pids that processes in containers have for themselves, each with ours for it. Which container takes privilege to
// learn, so a process counts as alive while any container has its number.
using InnerPids = std::multimap<std::uint32_t, std::uint32_t>;
InnerPids inner_pids() {
  InnerPids pids;
  for (const std::string& entry : list_directory("/proc")) {
    const auto pid = leading_number<std::uint32_t>(entry);
    if (!pid) continue;
    const std::string status = read_file("/proc/" + entry + "/status").value_or({});
    const std::string_view nested = status_field(status, "NSpid");
    const auto tab = nested.rfind('\t');
    if (tab != std::string_view::npos && process_runs(*pid)) {
      pids.emplace(leading_number<std::uint32_t>(nested.substr(tab + 1)).value_or(0), *pid);
    }
  }
  return pids;
}

}  // namespace

void ProcessWatch::saw(const ProcessKey& process) {
  if (watched_.size() < kMaxProcesses) watched_.try_emplace(process);
}

void ProcessWatch::saw(const Event& event) {
  saw(ProcessKey{event.pid_namespace, event.pid});
  const auto* forked = event.as<Forked>();
  const auto owner = forked != nullptr ? watched_.find({event.pid_namespace, forked->owner}) : watched_.end();
  if (owner == watched_.end()) return;
  Watched& watched = owner->second;
  watched.found_dead.reset();
  watched.heir_expected_until = event.time + kHeirDelay;
  if (event.pid != forked->owner && watched.heirs.size() < kMaxHeirs) watched.heirs.insert(event.pid);
}

void ProcessWatch::look(Nanos now, bool forced) {
  if (now < next_look_ && !forced) return;
  const Nanos cpu_before = read_clock(CLOCK_THREAD_CPUTIME_ID);
  static const std::uint64_t own_namespace = own_pid_namespace();
  std::optional<InnerPids> inner;
  const auto holds = [&](std::uint64_t pid_namespace, std::uint32_t pid, bool (*test)(std::uint32_t)) {
    if (pid_namespace == 0 || pid_namespace == own_namespace) return test(pid);
    if (!inner) inner = inner_pids();
    const auto [first, last] = inner->equal_range(pid);
    return std::any_of(first, last, [test](const auto& pids) { return test(pids.second); });
  };
  for (auto& [process, watched] : watched_) {
    if (watched.found_dead) continue;
    const std::uint64_t pid_namespace = process.first;
    std::erase_if(watched.heirs, [&](std::uint32_t heir) { return !holds(pid_namespace, heir, runs_without_exec); });
    const bool inherited = !watched.heirs.empty() || now < watched.heir_expected_until;
    if (!inherited && !holds(pid_namespace, process.second, process_runs)) watched.found_dead = now;
  }
  // Hundreds of ranks, or a search through containers, are looked at less often.
  next_look_ = now + std::clamp(1000 * (read_clock(CLOCK_THREAD_CPUTIME_ID) - cpu_before), kSecond, 10 * kSecond);
}

void ProcessWatch::report(Nanos read_until, const EventSink& sink) {
  std::erase_if(watched_, [&](const auto& item) {
    const std::optional<Nanos>& found_dead = item.second.found_dead;
    if (!found_dead || *found_dead > read_until) return false;
    sink({.time = *found_dead,
          .pid = item.first.second,
          .pid_namespace = static_cast<std::uint32_t>(item.first.first),
          .payload = ProcessExited{}});
    return true;
  });
}

std::set<ProcessKey> ProcessWatch::processes() const {
  std::set<ProcessKey> keys;
  for (const auto& [process, watched] : watched_) keys.insert(process);
  return keys;
}

}  // namespace cmwatch
