#include "agent/analysis/cm/kernel_tracker.h"

#include <cerrno>

#include "probes/events/status.h"
#include "probes/events/text.h"

namespace cmwatch {
namespace {

// Until the kernel's own timeout names it, which can take 86 s.
std::optional<CmState> cm_state_of(const KernelId& id) {
  if (id.state == IdState::established) return CmState::established;
  if (id.state == IdState::disconnecting) return CmState::dreq_sent;
  if (id.state != IdState::connecting || id.side == Side::passive || id.request == 0) return std::nullopt;
  return id.datagram ? CmState::sidr_req_sent : id.answered ? CmState::rep_rcvd : CmState::req_sent;
}

std::string step_text(const Event& event) {
  if (const auto* raised = event.as<CmEventRaised>()) {
    return std::string(name(raised->type)) + (raised->status != 0 ? " " + std::to_string(raised->status) : "");
  }
  if (const auto* sent = event.as<MessageSent>()) return "sent " + std::string(name(sent->message));
  if (const auto* sizes = event.as<InlineSizes>()) {
    return "inline_thresh " + std::to_string(sizes->send) + "/" + std::to_string(sizes->receive);
  }
  return std::string(name(event.kind()));
}

}  // namespace

// At the first event that has its number.
KernelId& KernelTracker::born(const Event& event, Side side) {
  ThreadHint& hint = threads_.of(event);
  if (!event.device.empty()) ids_.attached(event);  // the probe has merged the two
  std::optional<Subject> attached = std::exchange(hint.attached, std::nullopt);
  if (attached && !attached->destination.empty() && attached->destination != event.destination) attached.reset();

  Subject known;
  Nanos seen = event.time;
  if (KernelId* twin = registry_.find(
          event, [&](const KernelId& id) { return !attached || id.subject.device == attached->device; })) {
    const bool other_device = attached && !twin->subject.device.empty() && twin->subject.device != attached->device;
    if (other_device) {
      ledger_.anomaly(Anomaly::id_ambiguous);
    } else {
      // A dump can show an id before its first event arrives; that is the same life. Any other has ended unseen.
      if (twin->from_dump) known = twin->subject;
      if (!twin->from_dump && !ids_.is_doubted(*twin)) lifecycle_.destroyed(*twin);
      seen = std::max(seen, twin->seen);  // or that dump would seem to lack it
      registry_.erase(*twin);
    }
  }
  KernelId& id = ids_.begin(event, IdState::idle, side);
  id.seen = seen;
  id.subject.owner = known.owner;
  if (!known.device.empty()) id.subject.device = known.device;
  if (attached) {
    id.subject.device = attached->device;
    id.begin = hint.attached_at;
  }
  return id;
}

void KernelTracker::consume(const Event& event) {
  KernelId* id = nullptr;  // the connection whose timeline the event belongs on
  handle<topic::id>(
      event, [&](const IdAttached&) { ids_.attached(event); },
      [&](const CmEventRaised& raised) { id = on_cm_event(event, raised); },
      [&](const CmEventHandled& handled) { id = on_event_done(event, handled); },
      [&](const MessageSent& sent) { id = on_send(event, sent); },
      [&](const RejectSent& reject) { refusals_.on_reject_sent(event, reject); },
      [&](const RefusalStep& refusal) { refusals_.on_refusal_step(event, refusal.step); },
      [&](const SendGivenUp& given_up) { threads_.of(event).given_up = given_up.status; },
      [&](const KernelQpCreated&) {  // only kernel consumers, whatever thread they borrow
        if ((id = ids_.find(event, IdState::connecting)) == nullptr) return;
        const bool has_module = std::exchange(id->kernel_consumer, true) && id->subject.owner.pid == 0;
        if (!has_module && (id->subject.owner.pid != 0 || id->subject.owner.process.empty()))
          id->subject.owner = {.process = "unknown module"};
        if (!event.workload.empty()) id->subject.owner.workload = owner_of(event).workload;
        threads_.of(event).last = IdRegistry::ref_of(*id);
      },
      [&](const KernelQpOwner& owner) {
        KernelId* last = registry_.find(std::exchange(threads_.of(event).last, {}));
        if (last != nullptr && !owner.module.empty()) last->subject.owner.process = {owner.module, 64};
      },
      [&](const DisconnectCalled&) {
        if ((id = ids_.find_or_adopt(event, IdState::established, Side::active)) == nullptr) return;
        if (id->state == IdState::established) lifecycle_.set_state(*id, IdState::disconnecting);
        threads_.of(event).sending = IdRegistry::ref_of(*id);
      },
      [&](const InlineSizes& sizes) {
        id = registry_.find_by_pair(event);
        devices_.inline_sizes(sizes, id != nullptr ? id->subject : connection_of(event));
      },
      [&](const IdDestroyed&) { on_destroy(event); }, [&](const ResolveBegan&) { refusals_.on_resolve(event); },
      [&](const ResolveReturned& returned) { refusals_.on_resolve_returned(event, returned); },
      [&](const IwarpConnectBegan&) {
        if ((id = registry_.find_by_pair(event)) == nullptr) return;
        if (!id->kernel_consumer && event.pid != 0) id->subject.owner = owner_of(event);
        threads_.of(event).last = IdRegistry::ref_of(*id);
        ids_.requested(*id);
      },
      [&](const IwarpConnectReturned& returned) { id = refusals_.on_iwarp_connect_returned(event, returned.error); },
      [&](const IwarpRejected&) {
        if ((id = registry_.find_by_pair(event)) != nullptr)
          lifecycle_.end_attempt(*id, Outcome::rejected, number(RejectReason::consumer_defined));
      },
      [&](const DeviceMoving&) { threads_.of(event).moves_device = true; },
      [&](const DeviceRemoved&) { on_device_removed(event); },
      [&](const InventoryBegan&) { inventory_.on_dump_began(event); },
      [&](const DeviceListed&) { inventory_.on_device_listed(event); },
      [&](const IdListed& listed) { inventory_.on_listed(event, listed); },
      [&](const InventoryEnded& ended) { inventory_.on_dump_ended(event, ended); });
  if (id != nullptr && ledger_.options().timeline) ledger_.step(id->serial, id->subject, step_text(event));
}

KernelId* KernelTracker::on_cm_event(const Event& event, const CmEventRaised& raised) {
  if (is_listener(event)) {  // a wildcard one repeats its child's CONNECT_REQUEST
    if (raised.type == CmEvent::device_removal) listeners_.told_of_removal(event.source);
    return nullptr;
  }
  KernelId* id = nullptr;
  switch (raised.type) {
    case CmEvent::addr_resolved:
      return on_birth(event, Side::active);
    case CmEvent::connect_request:
      // Without addresses, only its attach tells the child from a wildcard listener's copy.
      return has_no_addresses(event) && !threads_.of(event).attached ? nullptr : on_birth(event, Side::passive);
    case CmEvent::connect_response:
      if ((id = ids_.find(event, IdState::connecting)) != nullptr) lifecycle_.peer_answered(*id);
      return id;
    case CmEvent::disconnected:
      return on_disconnected(event, raised.status);
    case CmEvent::device_removal:
      id = registry_.find(event, [](const KernelId& candidate) { return candidate.state != IdState::closed; });
      if (id != nullptr) lifecycle_.device_removed(*id);
      return id;
    case CmEvent::multicast_join:
    case CmEvent::multicast_error:
      if ((id = ids_.find(event, IdState::connecting)) != nullptr) lifecycle_.set_state(*id, IdState::closed);
      return id;
    default:
      const auto outcome = outcome_of(raised.type);
      return outcome ? on_outcome(event, *outcome, raised.status) : ids_.find(event, IdState::connecting);
  }
}

KernelId* KernelTracker::on_birth(const Event& event, Side side) {
  KernelId& id = born(event, side);
  id.resolved = true;
  if (side == Side::passive) {
    if (const Subject* listener = listeners_.owner_of(event.source)) id.subject.owner = listener->owner;
    ids_.requested(id);
    return &id;
  }
  if (const auto bound = listeners_.take(event.source)) id.subject.owner = bound->owner;
  const Nanos attached = id.begin;
  refusals_.take_caller(event, id);
  id.begin = attached;
  lifecycle_.set_state(id, IdState::connecting);
  return &id;
}

// A dump leaves an id idle if it cannot tell its state.
void KernelTracker::confirm_attempt(KernelId& id) {
  ids_.confirm(id);
  if (id.state == IdState::idle) lifecycle_.set_state(id, IdState::connecting);
}

KernelId* KernelTracker::on_outcome(const Event& event, Outcome outcome, int status) {
  // Of an id seen in mid-life: a client's RTU comes before its ESTABLISHED, and a server has a listener.
  const bool passive = outcome != Outcome::addr_error &&
                       (outcome == Outcome::established || listeners_.owner_of(event.source) != nullptr);
  KernelId* id = ids_.find_or_adopt(event, IdState::connecting, passive ? Side::passive : Side::active);
  if (id == nullptr) return nullptr;
  if (outcome == Outcome::addr_error) {
    if (const auto bound = listeners_.take(event.source)) id->subject.owner = bound->owner;
    refusals_.take_caller(event, *id);
  }
  // Only on iWARP does a connect have no tracepoint.
  const bool answered = outcome == Outcome::established || outcome == Outcome::rejected;
  if (answered && id->side == Side::active && id->state == IdState::connecting && id->resolved && id->request == 0 &&
      !ids_.is_doubted(*id) && !id->from_dump) {
    connects_unseen_ = true;
  }
  confirm_attempt(*id);
  if (refusals_.failed_locally(event, *id)) return id;
  if (is_connected(*id) && outcome == Outcome::unreachable) {
    lifecycle_.neighbour_changed(*id);
  } else if (is_connected(*id) && outcome == Outcome::rejected) {
    lifecycle_.end_connection(*id, Ending::destroyed);
  } else {
    lifecycle_.end_attempt(*id, outcome, status);
  }
  return id;
}

KernelId* KernelTracker::on_disconnected(const Event& event, int status) {
  KernelId* id = registry_.find(event, is_connected);
  if (id == nullptr) id = ids_.find_or_adopt(event, IdState::established, Side::active);
  if (id == nullptr) return nullptr;
  id->seen = std::max(id->seen, event.time);
  // It was established while we could not see.
  if ((ids_.is_doubted(*id) || id->from_dump) && id->state < IdState::established)
    lifecycle_.set_state(*id, IdState::established);
  if (refusals_.failed_locally(event, *id)) return id;
  lifecycle_.end_attempt(*id, Outcome::abandoned, id->side == Side::passive && status == 0 ? -ECONNRESET : 0);
  if (status == 0 && lifecycle_.is_ours(*id)) ledger_.writer().note(FactKind::answered, id->subject);
  lifecycle_.end_connection(*id, status == 0 ? Ending::clean : status == -ECONNRESET ? Ending::reset : Ending::timeout);
  return id;
}

KernelId* KernelTracker::on_event_done(const Event& event, const CmEventHandled& handled) {
  if (handled.type != CmEvent::connect_request || handled.result == 0) return nullptr;
  KernelId* id = ids_.find(event, IdState::connecting);
  if (id == nullptr || id->state != IdState::connecting) return nullptr;
  if (handled.result != -ENOMEM) {  // the kernel answers for a consumer that refuses
    id->rejecting = true;
    return nullptr;
  }
  lifecycle_.set_state(*id, IdState::closed);
  ledger_.tally(Metric::listen_drops, id->subject);
  ledger_.report(FactKind::backlog_overflowed, id->subject,
                 {.kind = FindingKind::listen_drop,
                  .cause = "backlog_full",
                  .reason = "the listener's backlog is full; the client gets no answer and sends again in about 5 s"});
  return id;
}

KernelId* KernelTracker::on_send(const Event& event, const MessageSent& sent) {
  const Message message = sent.message;
  const bool asks = message == Message::req || message == Message::sidr_req;
  const bool replies = message == Message::rep || message == Message::sidr_rep;
  if (!asks && !replies && message != Message::rtu && message != Message::rej) return nullptr;
  KernelId* id = asks ? registry_.find(event, [](const KernelId& twin) { return twin.request == 0; }) : nullptr;
  if (id == nullptr)
    id = ids_.find_or_adopt(event, IdState::connecting, asks || message == Message::rtu ? Side::active : Side::passive);
  if (id == nullptr) return nullptr;
  id->seen = std::max(id->seen, event.time);
  if (message != Message::rtu && !id->kernel_consumer && !event.process.starts_with("kworker/") && event.pid != 0)
    id->subject.owner = owner_of(event);
  id->datagram = id->datagram || message == Message::sidr_req || message == Message::sidr_rep;
  if (replies) ledger_.writer().note(FactKind::has_address, id->subject);
  if (asks || replies) {
    registry_.set_qp(*id, sent.qp);
    threads_.of(event).sending = IdRegistry::ref_of(*id);
  }
  if (asks) {
    id->side = Side::active;
    id->from_dump = false;
    ids_.requested(*id);
  } else if (message == Message::rej) {
    // A client rejects a reply that it cannot act on. That is its own failure, and its CONNECT_ERROR follows.
    id->rejecting = id->side == Side::passive;
    id->answered = id->side == Side::active;
    threads_.of(event).last = IdRegistry::ref_of(*id);
    threads_.of(event).destroys_request = true;
  } else if (message == Message::sidr_rep && threads_.of(event).refusal_step == Refusal::sidr_reject) {
    threads_.of(event).refusal_step.reset();
    lifecycle_.end_attempt(*id, Outcome::rejected, number(RejectReason::consumer_defined));
  } else if (message != Message::rep) {  // neither a user-space client nor a UD server gets ESTABLISHED
    confirm_attempt(*id);
    lifecycle_.end_attempt(*id, Outcome::established, 0);
  }
  return id;
}

void KernelTracker::on_destroy(const Event& event) {
  if (is_listener(event))
    return destroys_.kernel_destroy_began(event.tid, 0, listeners_.destroyed(event), CmState::listen);
  KernelId* id = registry_.find(event, [&](const KernelId& twin) {
    return twin.state == IdState::closed || twin.subject.owner.pid == event.pid;
  });
  // librdmacm's self-test has neither addresses nor a number, just like an AF_IB id whose number is 0.
  if (has_no_addresses(event) &&
      (id == nullptr || (event.id == 0 && id->subject.owner.pid != event.pid && id->state != IdState::closed)))
    return;
  if (id == nullptr) {  // it never had an event
    KernelId& unborn = ids_.begin(event, IdState::idle, Side::active);
    const bool was_resolving = refusals_.take_caller(event, unborn);
    if (unborn.state != IdState::closed && (was_resolving || event.source.is_wildcard())) {
      lifecycle_.set_state(unborn, IdState::connecting);
      lifecycle_.end_attempt(unborn, Outcome::addr_error, was_resolving ? -ECANCELED : 0);
      listeners_.take(event.source);
    }
    id = &unborn;
  }
  ThreadHint& hint = threads_.of(event);
  hint.destroys_request = id->state == IdState::idle || (id->side == Side::passive && id->state == IdState::connecting);
  hint.sending = {};
  const auto prior_state = cm_state_of(*id);
  if (id->rejecting) lifecycle_.end_attempt(*id, Outcome::rejected, number(RejectReason::consumer_defined));
  lifecycle_.destroyed(*id);
  if (id->resolved || id->request != 0 || event.source.is_wildcard()) ledger_.step(id->serial, id->subject, "destroy");
  destroys_.kernel_destroy_began(event.tid, id->serial, id->subject, prior_state);
  inventory_.destroyed(*id);
  registry_.erase(*id);
}

void KernelTracker::on_device_removed(const Event& event) {
  const Name device = device_name_of(event);
  std::size_t hit = 0;
  registry_.for_each([&](const KernelId& id) { hit += id.subject.device == device ? 1 : 0; });
  const bool moved = std::exchange(threads_.of(event).moves_device, false);
  devices_.removed_in_kernel(event, hit, listeners_.device_removed(device), moved);
  ids_.forget_addresses_of(device);
}

void KernelTracker::distrust() {
  ids_.distrust();
  refusals_.forget();
}

void KernelTracker::clear() {
  distrust();
  ids_.clear();
  inventory_.clear();
}

void KernelTracker::advance() {
  inventory_.advance();
  ids_.check_stalls();
}

void KernelTracker::describe(Snapshot& snapshot) const {
  lifecycle_.describe(snapshot);
  listeners_.describe(snapshot);
  if (connects_unseen_)
    snapshot.notes.emplace_back(
        "iWARP has no tracepoint for a connect, so pending connects cannot be seen there without the agent's kprobes.");
}

}  // namespace cmwatch
