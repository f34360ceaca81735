#include "probes/kernel/verbs_watch.h"

#include <cerrno>

#include "probes/common/files.h"
#include "probes/common/procfs.h"
#include "probes/events/text.h"

namespace cmwatch::kernel {
namespace {

// A cache of registrations makes room and tries again at once.
constexpr Nanos kRetry = kSecond;
constexpr Nanos kSoonAfter = 60 * kSecond;
constexpr std::size_t kMaxHeld = 1024;

void read_limits(std::uint32_t pid, VerbsFailed& call) {
  const std::string directory = "/proc/" + std::to_string(pid);
  const std::string limits = read_file(directory + "/limits").value_or({});
  const auto locked = trim(after(limits, "Max locked memory"));
  if (!locked.empty()) call.locked_limit = leading_number<std::int64_t>(locked).value_or(INT64_MAX);
  const std::string status = read_file(directory + "/status").value_or({});
  if (const auto kib = leading_number<std::int64_t>(trim(status_field(status, "VmPin")))) call.pinned = *kib * 1024;
}

}  // namespace

bool VerbsWatch::admit(const Event& event) {
  if (const auto* sign = event.as<ProcessSign>(); sign != nullptr && sign->news == ProcessNews::exiting) {
    for (auto [at, end] = held_.equal_range(sign->thread); at != end; ++at) at->second.ended_badly = sign->status != 0;
  }
  const auto* call = event.as<VerbsFailed>();
  if (call == nullptr) return true;
  const auto [first, end] = held_.equal_range(event.pid);
  if (call->error == 0 && call->call == VerbsCall::reg_mr) {
    asked_.put(event.tid, call->asked);
    for (auto at = first; at != end; ++at) at->second.registered = std::max(at->second.registered, call->asked);
    return false;
  }
  const bool is_watched =
      call->error == ENOMEM || call->error == EPERM || (call->error == EFAULT && call->call == VerbsCall::reg_mr);
  if (call->call != VerbsCall::open_device && (!is_watched || held_.size() >= kMaxHeld)) return false;
  Event whole = event;
  VerbsFailed& failure = *whole.payload.as<VerbsFailed>();
  read_limits(event.pid, failure);
  if (call->call == VerbsCall::open_device) {
    openers_.put(event.tid, whole);
    return false;
  }
  if (const Event* opener = openers_.find(event.tid);
      opener != nullptr && (failure.locked_limit < 0 || failure.pinned < 0)) {
    std::tie(whole.pid, whole.uid, whole.process, whole.workload) =
        std::tie(opener->pid, opener->uid, opener->process, opener->workload);
    failure.locked_limit = opener->as<VerbsFailed>()->locked_limit;
  }
  if (call->call == VerbsCall::reg_mr) failure.asked = asked_.take(event.tid).value_or(-1);
  for (auto at = first; at != end;) {
    // One that waits for its process's end is replaced, so that no program can fill the room.
    const bool waits =
        at->second.event.as<VerbsFailed>()->error == EFAULT || event.time - at->second.event.time > kRetry;
    at->second.registered = -1;
    at = waits ? held_.erase(at) : std::next(at);
  }
  held_.emplace(event.pid, Held{whole});
  return false;
}

void VerbsWatch::keep_texts() const {
  for (const auto& [pid, held] : held_) cmwatch::keep_texts(held.event);
  openers_.for_each(cmwatch::keep_texts);
}

void VerbsWatch::release(Nanos now, const EventSink& sink) {
  for (auto at = held_.begin(); at != held_.end();) {
    Held& held = at->second;
    const VerbsFailed& failure = *held.event.as<VerbsFailed>();
    // UCX expects a merged range, or a protocol, to fail with EFAULT, and goes on with a smaller one or another.
    const bool went_on = failure.asked >= 0 && held.registered >= 0;
    const bool is_over = went_on && (failure.error == EFAULT || held.registered >= failure.asked);
    const bool needs_bad_end = !is_over && (went_on || failure.error == EFAULT);
    if (!held.ended_badly && now - held.event.time < (needs_bad_end ? kSoonAfter : kRetry)) {
      ++at;
      continue;
    }
    held.event.time = now;
    if (!is_over && (held.ended_badly || !needs_bad_end)) sink(held.event);
    at = held_.erase(at);
  }
}

}  // namespace cmwatch::kernel
