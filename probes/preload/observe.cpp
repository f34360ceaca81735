#include "probes/preload/observe.h"

#include <atomic>

namespace cmwatch::preload {
namespace {

thread_local OuterCall* innermost_call = nullptr;
thread_local bool in_destroy = false;
// Calls have passed unseen, so the table may hold ids that are gone.
std::atomic<bool> table_is_stale{false};

bool is_being_destroyed(const Tracked& tracked) {
  const std::lock_guard lock(tracked->mutex);
  return tracked->destroying;
}

// Nobody calls on an id that is being destroyed, so its address has passed to one that librdmacm made itself.
Tracked find_for_call(const rdma_cm_id* id) {
  const Tracked tracked = IdTable::instance().find_or_add(id);
  return is_being_destroyed(tracked) ? IdTable::instance().add(id) : tracked;
}

// librdmacm acknowledges a synchronous id's `held` event itself.
std::optional<runtime::UnackedEvent> oldest_unacked(TrackedId& tracked, const rdma_cm_event* held) {
  const std::lock_guard lock(tracked.mutex);
  for (const auto& [event, unacked] : tracked.unacked) {
    if (event != held) return unacked;
  }
  return std::nullopt;
}

}  // namespace

OuterCall::OuterCall() noexcept : enclosing_(innermost_call) { innermost_call = this; }
OuterCall::~OuterCall() { innermost_call = enclosing_; }
OuterCall* OuterCall::current() noexcept { return innermost_call; }

bool observing() noexcept {
  if (runtime::EngineScope::active()) return false;
  bool recording = false;
  quietly([&] {
    recording = runtime::recording();
    if (table_is_stale.load(std::memory_order_relaxed) != recording) return;
    table_is_stale = !recording;
    if (recording) IdTable::instance().clear();
  });
  return recording;
}

Tracked track(const rdma_cm_id* id) noexcept {
  Tracked tracked;
  if (id != nullptr && observing()) quietly([&] { tracked = find_for_call(id); });
  return tracked;
}

void trace_fetched(const rdma_cm_event* event) noexcept {
  quietly([&] {
    IdTable& table = IdTable::instance();
    const bool request = event->event == RDMA_CM_EVENT_CONNECT_REQUEST;
    const bool inside_call = OuterCall::current() != nullptr;
    const rdma_cm_id* owner_id = request ? event->listen_id : event->id;  // a request is owed to its listener
    const Tracked owner = inside_call ? find_for_call(owner_id) : table.find_or_add(owner_id);
    table.event_fetched(event, owner);
    update(request ? table.add(event->id) : owner, [&](TrackedId& known) {
      known.synchronous = known.synchronous || inside_call;
      known.used = true;
      if (request) {
        known.trace.requested(event->id);
      } else if (!known.destroying) {
        known.trace.on_event(event->id, event->event, event->status);
      }
    });
  });
}

void trace_held_event(TrackedId& tracked, Call function, const rdma_cm_id* id, OuterCall& call) {
  const bool waits = function == Call::resolve_addr || function == Call::resolve_route || function == Call::connect ||
                     function == Call::accept || function == Call::disconnect || function == Call::join_multicast;
  if (!waits || id->event == nullptr) return;
  call.event_failed = id->event->status != 0;
  tracked.trace.on_event(id, id->event->event, id->event->status);
}

void emit_call(TrackedId& tracked, runtime::Record record, const OuterCall& call) {
  tracked.synchronous = tracked.synchronous || call.waited;
  if (tracked.synchronous) {  // its calls include the round trip, so only their failures say anything
    if (record.status == 0 || call.event_failed) return;
    record.value = -1;
    record.extra = 0;
  }
  tracked.trace.emit(record);
}

ObservedDestroy::ObservedDestroy(const rdma_cm_id* id) noexcept : id_(id), tracked_(in_destroy ? nullptr : track(id)) {
  if (!tracked_) return;
  in_destroy = true;  // rdma_destroy_ep comes back as rdma_destroy_id
  update(tracked_, [this](TrackedId& known) {
    known.destroying = true;
    if (!known.used) return;
    known.trace.describe(id_);
    known.trace.close();
    watch_.emplace(runtime::WatchedDestroy{
        .label = known.trace.label(),
        .state = known.trace.state(),
        .oldest_unacked = [tracked = tracked_, held = id_->event] { return oldest_unacked(*tracked, held); }});
    timer_.emplace(Call::destroy_id);
  });
}

ObservedDestroy::~ObservedDestroy() {
  if (!tracked_) return;
  in_destroy = false;
  if (timer_) update(tracked_, [this](TrackedId& known) { emit_call(known, timer_->stop(0), call_); });
  quietly([this] {
    watch_.reset();
    IdTable::instance().remove(id_, tracked_);
  });
}

}  // namespace cmwatch::preload
