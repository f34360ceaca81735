// How the probe stands around a real call without changing it.
//
// Nothing that spans a real call is noexcept or catches everything: a thread that is cancelled in one unwinds through.
#pragma once

#include <pthread.h>

#include <cerrno>
#include <optional>

#include "probes/preload/id_table.h"

namespace cmwatch::preload {

// Runs our own bookkeeping. It leaves errno alone, is no cancellation point, and gives up if memory runs out.
template <typename Work>
void quietly(Work work) noexcept {
  const int saved_errno = errno;
  int cancellation = 0;
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
  try {
    work();
  } catch (const std::exception&) {  // the event is lost, and the application goes on
  }
  pthread_setcancelstate(cancellation, nullptr);
  errno = saved_errno;
}

template <typename Change>
void update(const Tracked& tracked, Change change) noexcept {
  quietly([&] {
    const std::lock_guard lock(tracked->mutex);
    change(*tracked);
  });
}

// False under the engine, which traces for itself, and while no session records.
bool observing() noexcept;
// Null if this call is to pass straight through.
Tracked track(const rdma_cm_id* id) noexcept;
// Traces an event that librdmacm has returned, to the application or to itself.
void trace_fetched(const rdma_cm_event* event) noexcept;

// Spans a call in which librdmacm may call its own exports again.
class OuterCall {
 public:
  OuterCall() noexcept;
  OuterCall(const OuterCall&) = delete;
  OuterCall& operator=(const OuterCall&) = delete;
  ~OuterCall();

  static OuterCall* current() noexcept;

  bool waited = false;        // for an event, so the id is synchronous
  bool event_failed = false;  // and that event is why the call fails
  bool timed = false;

 private:
  OuterCall* enclosing_;
};

// The errno of a call that really failed. An interrupted or non-blocking wait leaves the operation running.
inline int failure_of(int result, const OuterCall& call) {
  return result == 0 || (call.waited && (errno == EAGAIN || errno == EINTR)) ? 0 : errno;
}

// A librdmacm that binds its own calls directly (-Bsymbolic) waits unseen, and leaves the event in the id.
void trace_held_event(TrackedId& tracked, Call function, const rdma_cm_id* id, OuterCall& call);
void emit_call(TrackedId& tracked, runtime::Record record, const OuterCall& call);

// before(trace) runs ahead of the call, because another thread may fetch the answer before it returns.
// after(trace, error) must not touch the id unless no event can have led that thread to destroy it.
template <typename Real, typename Before, typename After>
int observe(Call function, const rdma_cm_id* id, Real real, Before before, After after) {
  const OuterCall* enclosing = OuterCall::current();
  if ((enclosing != nullptr && enclosing->timed) || id == nullptr || !observing()) return real();
  Tracked tracked;
  quietly([&] {
    tracked = IdTable::instance().find_for_call(id);
    const std::lock_guard lock(tracked->mutex);
    tracked->used = true;
    before(tracked->trace);
  });
  if (!tracked) return real();
  OuterCall call;
  call.timed = true;
  const runtime::CallTimer timer(function);
  const int result = real();
  const runtime::Record record = timer.stop(failure_of(result, call));
  update(tracked, [&](TrackedId& known) {
    if (known.synchronous && !call.waited) trace_held_event(known, function, id, call);
    emit_call(known, record, call);
    after(known.trace, record.status);
  });
  return result;
}

// Some servers, such as perftest's, accept and never fetch ESTABLISHED. We may not fetch it for them. So when such an
// id is disconnected or destroyed, or its process exits, an unread event on its channel is taken to be that one.
void expect_established(const rdma_cm_id* id) noexcept;
void settle_unread_established(TrackedId& tracked);

// Spans a destroy with the watchdog.
class ObservedDestroy {
 public:
  explicit ObservedDestroy(const rdma_cm_id* id) noexcept;
  ObservedDestroy(const ObservedDestroy&) = delete;
  ObservedDestroy& operator=(const ObservedDestroy&) = delete;
  ~ObservedDestroy();

 private:
  const rdma_cm_id* id_;
  Tracked tracked_;
  std::optional<runtime::DestroyWatch> watch_;
  std::optional<runtime::CallTimer> timer_;
  OuterCall call_;
};

}  // namespace cmwatch::preload
