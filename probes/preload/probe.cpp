// What each librdmacm call means for an id's life.
#include "probes/events/status.h"
#include "probes/preload/hooks.h"
#include "probes/preload/observe.h"

namespace cmwatch::preload::hook {
namespace {

using runtime::IdTrace;

constexpr auto kNothing = [](auto&&...) {};

auto failure_is(Outcome outcome) {
  return [outcome](IdTrace& trace, int error) {
    if (error != 0) trace.end_attempt(outcome, -error);
  };
}

// `id->qp` may dangle later, as many programs destroy the QP behind librdmacm's back. So the number is kept.
void remember_qp(const rdma_cm_id* id, const rdma_conn_param* parameters) {
  const Tracked tracked = track(id);
  if (!tracked || id->verbs == nullptr || (id->qp == nullptr && parameters == nullptr)) return;
  const QpKey qp{id->verbs->device, id->qp != nullptr ? id->qp->qp_num : parameters->qp_num};
  quietly([&] { IdTable::instance().set_qp(tracked, qp); });
}

int rdma_create_id(decltype(&::rdma_create_id) real, rdma_event_channel* channel, rdma_cm_id** id, void* context,
                   rdma_port_space space) {
  const bool observed = observing();
  const int result = real(channel, id, context, space);
  if (result != 0 || !observed) return result;
  quietly([&] {
    update(IdTable::instance().add(*id), [&](TrackedId& known) {
      known.synchronous = channel == nullptr;
      known.used = false;
    });
  });
  return result;
}

// The id's creation, binding and address resolution happen where no wrapper sees them.
int rdma_create_ep(decltype(&::rdma_create_ep) real, rdma_cm_id** id, rdma_addrinfo* address, ibv_pd* domain,
                   ibv_qp_init_attr* attributes) {
  if (!observing()) return real(id, address, domain, attributes);
  const OuterCall call;
  const int result = real(id, address, domain, attributes);
  const int error = errno;
  if (const Tracked tracked = result == 0 ? track(*id) : nullptr) {
    update(tracked, [](TrackedId& known) { known.synchronous = true; });
  } else if (result != 0 && !call.waited) {
    quietly([&] {
      IdTrace trace(Origin::preload);
      const bool passive = (address->ai_flags & RAI_PASSIVE) != 0;
      if (!passive) trace.resolving_address(address->ai_dst_addr);
      trace.emit(runtime::record_of(CallReturned{passive ? Call::bind_addr : Call::resolve_addr, error}));
      if (!passive) trace.end_attempt(Outcome::addr_error, -error);
    });
  }
  return result;
}

int rdma_bind_addr(decltype(&::rdma_bind_addr) real, rdma_cm_id* id, sockaddr* address) {
  // librdmacm tests for AF_IB with such a bind when it starts.
  if (id->ps == RDMA_PS_IB && address != nullptr && address->sa_family == AF_IB) return real(id, address);
  return observe(
      Call::bind_addr, id, [&] { return real(id, address); }, kNothing,
      [&](IdTrace& trace, int error) {
        if (error == 0) trace.describe(id);
      });
}

int rdma_listen(decltype(&::rdma_listen) real, rdma_cm_id* id, int backlog) {
  return observe(
      Call::listen, id, [&] { return real(id, backlog); }, [&](IdTrace& trace) { trace.describe(id); },
      [&](IdTrace& trace, int error) {
        if (error != 0) return;
        trace.describe(id);
        trace.listening();
      });
}

int rdma_resolve_addr(decltype(&::rdma_resolve_addr) real, rdma_cm_id* id, sockaddr* source, sockaddr* destination,
                      int timeout_ms) {
  return observe(
      Call::resolve_addr, id, [&] { return real(id, source, destination, timeout_ms); },
      [&](IdTrace& trace) { trace.resolving_address(destination); }, failure_is(Outcome::addr_error));
}

int rdma_resolve_route(decltype(&::rdma_resolve_route) real, rdma_cm_id* id, int timeout_ms) {
  return observe(
      Call::resolve_route, id, [&] { return real(id, timeout_ms); }, [](IdTrace& trace) { trace.resolving_route(); },
      failure_is(Outcome::route_error));
}

// For the calls that change nothing in an id's life.
template <Call kCall, typename... Arguments>
int only_timed(int (*real)(rdma_cm_id*, Arguments...), rdma_cm_id* id, Arguments... arguments) {
  return observe(
      kCall, id, [&] { return real(id, arguments...); }, kNothing, kNothing);
}

constexpr decltype(Hooks::rdma_create_qp) rdma_create_qp = only_timed<Call::create_qp>;
constexpr decltype(Hooks::rdma_create_qp_ex) rdma_create_qp_ex = only_timed<Call::create_qp>;
constexpr decltype(Hooks::rdma_join_multicast) rdma_join_multicast = only_timed<Call::join_multicast>;
constexpr decltype(Hooks::rdma_join_multicast_ex) rdma_join_multicast_ex = only_timed<Call::join_multicast>;

int rdma_connect(decltype(&::rdma_connect) real, rdma_cm_id* id, rdma_conn_param* parameters) {
  remember_qp(id, parameters);
  bool first = false;  // a second connect fails without ending the first
  return observe(
      Call::connect, id, [&] { return real(id, parameters); },
      [&](IdTrace& trace) {
        first = trace.state() == CmState::idle;
        trace.describe(id);
        trace.connecting();
      },
      [&](IdTrace& trace, int error) {
        if (error != 0 && first) trace.end_attempt(Outcome::connect_error, -error);
      });
}

int rdma_accept(decltype(&::rdma_accept) real, rdma_cm_id* id, rdma_conn_param* parameters) {
  remember_qp(id, parameters);
  expect_established(id);
  const bool datagram = id->qp_type == IBV_QPT_UD;  // established by this call alone, so it has to succeed first
  return observe(
      Call::accept, id, [&] { return real(id, parameters); },
      [&](IdTrace& trace) {
        if (!datagram) trace.accepted();
      },
      [&](IdTrace& trace, int error) {
        if (datagram && error == 0) trace.accepted();
      });
}

// These end the attempt ahead of the call, since the peer's next event can overtake its return.
template <Call kCall, Outcome kOutcome, RejectReason kReason, typename... Arguments>
int conclude(int (*real)(rdma_cm_id*, Arguments...), rdma_cm_id* id, Arguments... arguments) {
  return observe(
      kCall, id, [&] { return real(id, arguments...); },
      [](IdTrace& trace) {
        const bool due = kOutcome == Outcome::rejected ? trace.pending() : trace.state() == CmState::rep_rcvd;
        if (due) trace.end_attempt(kOutcome, number(kReason));
      },
      kNothing);
}

constexpr decltype(Hooks::rdma_establish) rdma_establish =
    conclude<Call::establish, Outcome::established, RejectReason::unknown>;
constexpr decltype(Hooks::rdma_reject) rdma_reject =
    conclude<Call::reject, Outcome::rejected, RejectReason::consumer_defined>;
constexpr decltype(Hooks::rdma_reject_ece) rdma_reject_ece =
    conclude<Call::reject, Outcome::rejected, RejectReason::vendor_option_not_supported>;

int rdma_disconnect(decltype(&::rdma_disconnect) real, rdma_cm_id* id) {
  if (const Tracked tracked = track(id)) update(tracked, settle_unread_established);
  return observe(
      Call::disconnect, id, [&] { return real(id); }, [](IdTrace& trace) { trace.disconnecting(); }, kNothing);
}

// Inside rdma_get_cm_event this moves a child that has not been returned yet. Its request then replaces the entry.
int rdma_migrate_id(decltype(&::rdma_migrate_id) real, rdma_cm_id* id, rdma_event_channel* channel) {
  if (OuterCall::current() != nullptr) return real(id, channel);
  const Tracked tracked = track(id);
  const int result = only_timed<Call::migrate_id>(real, id, channel);
  if (tracked && result == 0) update(tracked, [&](TrackedId& known) { known.synchronous = channel == nullptr; });
  return result;
}

int rdma_get_cm_event(decltype(&::rdma_get_cm_event) real, rdma_event_channel* channel, rdma_cm_event** event) {
  OuterCall* call = OuterCall::current();
  if (call != nullptr) call->waited = true;
  const int result = real(channel, event);
  if (result != 0 || !observing()) return result;  // asked only now: recording may have begun during the wait
  if (call != nullptr) call->event_failed = (*event)->status != 0;
  trace_fetched(*event);
  return result;
}

int rdma_get_request(decltype(&::rdma_get_request) real, rdma_cm_id* listener, rdma_cm_id** id) {
  const OuterCall call;
  const int result = real(listener, id);
  if (result == 0 && !call.waited && observing()) trace_fetched((*id)->event);  // see trace_held_event
  return result;
}

int rdma_ack_cm_event(decltype(&::rdma_ack_cm_event) real, rdma_cm_event* event) {
  if (observing()) quietly([&] { IdTable::instance().event_acknowledged(event); });
  return real(event);
}

int rdma_destroy_id(decltype(&::rdma_destroy_id) real, rdma_cm_id* id) {
  const ObservedDestroy destroy(id);
  return real(id);
}

void rdma_destroy_ep(decltype(&::rdma_destroy_ep) real, rdma_cm_id* id) {
  const ObservedDestroy destroy(id);
  real(id);
}

void async_event_read(ibv_context* context, const ibv_async_event* event) {
  if (!observing()) return;
  quietly([&] {
    const auto type = to_enum<AsyncEvent>(event->event_type);
    const Tracked tracked = type && is_qp_event(*type)
                                ? IdTable::instance().find_by_qp({context->device, event->element.qp->qp_num})
                                : nullptr;
    if (!tracked) return runtime::trace_async_event(runtime::new_label(Origin::preload), context, *event);
    update(tracked, [&](TrackedId& known) { runtime::trace_async_event(known.trace.label(), context, *event); });
  });
}

}  // namespace

constexpr Hooks kAll = {
#define CMWATCH_HOOK(name, version, parameters, arguments) hook::name,
    CMWATCH_CM_FUNCTIONS(CMWATCH_HOOK) hook::rdma_destroy_ep, async_event_read, runtime::guards_descriptor};

}  // namespace cmwatch::preload::hook

const cmwatch::preload::Hooks cmwatch_preload_hooks_1 = cmwatch::preload::hook::kAll;
