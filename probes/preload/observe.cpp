#include "probes/preload/observe.h"

#include <poll.h>

#include <atomic>
#include <cstdlib>

namespace cmwatch::preload {
namespace {

thread_local OuterCall* innermost_call = nullptr;
thread_local bool in_destroy = false;
// Calls have passed unseen, so the table may hold ids that are gone.
std::atomic<bool> table_is_stale{false};

// librdmacm acknowledges a synchronous id's `held` event itself.
std::optional<runtime::UnackedEvent> oldest_unacked(TrackedId& tracked, const rdma_cm_event* held) {
  const std::lock_guard lock(tracked.mutex);
  for (const auto& [event, unacked] : tracked.unacked) {
    if (event != held) return unacked;
  }
  return std::nullopt;
}

void settle_at_exit() {
  quietly([] {
    for (const Tracked& tracked : IdTable::instance().all_if_idle()) {
      if (const std::unique_lock lock(tracked->mutex, std::try_to_lock); lock) settle_unread_established(*tracked);
    }
  });
}

}  // namespace

OuterCall::OuterCall() noexcept : enclosing_(innermost_call) { innermost_call = this; }
OuterCall::~OuterCall() { innermost_call = enclosing_; }
OuterCall* OuterCall::current() noexcept { return innermost_call; }

bool observing() noexcept {
  if (runtime::EngineScope::active()) return false;
  const bool recording = runtime::recording();
  if (table_is_stale.load(std::memory_order_relaxed) == recording) {
    table_is_stale = !recording;
    if (recording) quietly([] { IdTable::instance().clear(); });
  }
  return recording;
}

Tracked track(const rdma_cm_id* id) noexcept {
  Tracked tracked;
  if (id != nullptr && observing()) quietly([&] { tracked = IdTable::instance().find_for_call(id); });
  return tracked;
}

void trace_fetched(const rdma_cm_event* event) noexcept {
  quietly([&] {
    IdTable& table = IdTable::instance();
    const bool request = event->event == RDMA_CM_EVENT_CONNECT_REQUEST;
    const bool inside_call = OuterCall::current() != nullptr;
    const rdma_cm_id* owner_id = request ? event->listen_id : event->id;  // a request is owed to its listener
    const Tracked owner = inside_call ? table.find_for_call(owner_id) : table.find_or_add(owner_id);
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

void expect_established(const rdma_cm_id* id) noexcept {
  const Tracked tracked = track(id);
  if (!tracked) return;
  update(tracked, [id](TrackedId& known) { known.accepted_on = id->channel->fd; });
  // LTTng is loaded by now, so this runs before it unloads.
  static std::atomic<bool> registered{false};
  if (!registered.exchange(true)) quietly([] { std::atexit(settle_at_exit); });
}

void settle_unread_established(TrackedId& tracked) {
  if (!tracked.trace.pending() || tracked.trace.state() != CmState::rep_sent) return;
  pollfd channel{tracked.accepted_on, POLLIN, 0};
  if (poll(&channel, 1, 0) == 1 && (channel.revents & POLLIN) != 0) tracked.trace.found_established();
}

ObservedDestroy::ObservedDestroy(const rdma_cm_id* id) noexcept : id_(id), tracked_(in_destroy ? nullptr : track(id)) {
  if (!tracked_) return;
  in_destroy = true;  // rdma_destroy_ep comes back as rdma_destroy_id
  update(tracked_, [this](TrackedId& known) {
    known.destroying = true;
    if (!known.used) return;
    known.trace.describe(id_);
    settle_unread_established(known);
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
