#include "probes/kernel/destroy_watch.h"

#include "probes/common/clock.h"
#include "probes/common/files.h"
#include "probes/common/procfs.h"
#include "probes/events/text.h"
#include "probes/kernel/thread_names.h"

namespace cmwatch::kernel {
namespace {

constexpr Nanos kWorthALook = kDestroyTimeoutPeriod - kSecond;
constexpr int kStacksAtOnce = 64;
constexpr int kSearchesAfterAGap = 2;

}  // namespace

std::string kernel_stack_of(std::uint32_t tid) {
  constexpr std::size_t kLongestStack = 8192;
  return in_host_pid_namespace() ? read_file("/proc/" + std::to_string(tid) + "/stack", kLongestStack).value_or({})
                                 : "";
}

DestroyWatch::DestroyWatch() : DestroyWatch(in_host_pid_namespace() ? "/proc" : "") {}

DestroyWatch::Place DestroyWatch::place_of(std::uint32_t tid) const {
  const std::string thread = proc_ + "/" + std::to_string(tid);
  const std::string function = read_line(thread + "/wchan");
  if (function != "0") return function.starts_with("cm_destroy_id") ? Place::in_destroy : Place::elsewhere;
  // Old kernels with the ORC unwinder, 5.10 among them, give 0 for every thread.
  const std::string status = read_file(thread + "/status").value_or({});
  const std::string_view state = status_field(status, "State");
  if (state.starts_with('R')) return Place::runnable;
  if (!state.starts_with('D')) return Place::elsewhere;
  const bool in_destroy = read_file(thread + "/stack").value_or({}).find("] cm_destroy_id") != std::string::npos;
  return in_destroy ? Place::in_destroy : Place::runnable;  // it may have woken since
}

Event DestroyWatch::waiting_event(Nanos now, std::uint32_t tid) const {
  return {.time = now,
          .origin = Origin::kprobe,
          .tid = tid,
          .process = read_line(proc_ + "/" + std::to_string(tid) + "/comm"),
          .payload = CmDestroyWaits{kernel_stack_of(tid)}};
}

void DestroyWatch::observe(const Event& event) {
  if (event.is<CmDestroyEntered>()) waits_[event.tid] = {event.time};
  if (event.is<CmDestroyReturned>()) waits_.erase(event.tid);
  const auto* loss = event.as<Loss>();
  const auto* coverage = event.as<Coverage>();
  if (coverage != nullptr && coverage->source == Source::kprobe) {
    brackets_ = coverage->up && (coverage->abilities & ability::kDestroyReturn) != 0;
  }
  if ((loss != nullptr && loss->source != Source::kmsg) || (coverage != nullptr && coverage->source != Source::kmsg))
    searches_due_ = kSearchesAfterAGap;
}

void DestroyWatch::check(Nanos now, const EventSink& sink) {
  if (!brackets_ || proc_.empty()) return waits_.clear();
  if (searches_due_ > 0 && now >= next_search_) return search(now, sink);
  int stacks_left = kStacksAtOnce;
  for (auto at = waits_.begin(); at != waits_.end();) {
    auto& [tid, wait] = *at;
    if (wait.found) {
      const Place place = place_of(tid);
      if (place == Place::elsewhere || (place == Place::runnable && wait.was_runnable)) {
        sink({.time = now, .origin = Origin::kprobe, .tid = tid, .payload = CmDestroyReturned{}});
        at = waits_.erase(at);
        continue;
      }
      wait.was_runnable = place == Place::runnable;
    } else if (!wait.reported && now - wait.since >= kWorthALook && stacks_left-- > 0) {
      const Place place = place_of(tid);
      wait.reported = place != Place::runnable || std::exchange(wait.was_runnable, true);
      if (place == Place::in_destroy) sink(waiting_event(now, tid));
    }
    ++at;
  }
}

// It is done twice after a gap, because a thread that is awake does not say where it is.
void DestroyWatch::search(Nanos now, const EventSink& sink) {
  const Nanos began = monotonic_now();
  if (searches_due_ == kSearchesAfterAGap) waits_.clear();
  const bool last = --searches_due_ == 0;
  for (const std::string& process : list_directory(proc_)) {
    if (!leading_number<std::uint32_t>(process)) continue;
    for (const std::string& thread : list_directory(proc_ + "/" + process + "/task")) {
      const std::uint32_t tid = leading_number<std::uint32_t>(thread).value_or(0);
      if (waits_.contains(tid) || place_of(tid) != Place::in_destroy) continue;
      waits_[tid] = {.since = now, .reported = true, .found = true};
      sink(waiting_event(now, tid));
    }
  }
  if (last) sink({.time = now, .origin = Origin::kprobe, .payload = CmDestroysListed{}});
  // It holds up the kernel's events, so it gets a twentieth of the time at most.
  next_search_ = now + 20 * (monotonic_now() - began);
}

}  // namespace cmwatch::kernel
