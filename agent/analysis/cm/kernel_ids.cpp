#include "agent/analysis/cm/kernel_ids.h"

namespace cmwatch {

KernelId& KernelIds::begin(const Event& event, IdState state, Side side) {
  Subject subject = connection_of(event);
  if (subject.device.empty()) {
    const Name* hint = has_no_addresses(event) ? &last_device_without_addresses_
                                               : device_by_address_.find(event.source.without_port());
    if (hint != nullptr) subject.device = *hint;
  }
  KernelId& id = registry_.add(event);
  id.seen = event.time;
  id.epoch = epoch_;
  lifecycle_.start(id, std::move(subject), state, side);
  any_seen_ = true;
  return id;
}

KernelId* KernelIds::find(const Event& event, IdState likely) {
  KernelId* id = registry_.find(event, [&](const KernelId& candidate) { return candidate.state == likely; });
  if (id != nullptr) id->seen = std::max(id->seen, event.time);
  return id;
}

KernelId* KernelIds::find_or_adopt(const Event& event, IdState state, Side side) {
  if (KernelId* id = find(event, state)) return id;
  if (is_listener(event)) return nullptr;
  const auto* raised = event.as<CmEventRaised>();
  if (raised == nullptr || raised->type != CmEvent::addr_error) ledger_.anomaly(Anomaly::id_seen_mid_life);
  return &begin(event, state, side);
}

void KernelIds::requested(KernelId& id) {
  id.epoch = epoch_;
  lifecycle_.requested(id);
  await_answer(id, ledger_.time());
}

void KernelIds::await_answer(const KernelId& id, Nanos asked) {
  if (unanswered_.size() >= 2 * ledger_.options().max_ids) {
    std::erase_if(unanswered_, [&](const IdDue& due) { return registry_.find(due.id) == nullptr; });
  }
  unanswered_.push_back({IdRegistry::ref_of(id), asked + Lifecycle::kStall});
}

void KernelIds::attached(const Event& event) {
  Subject subject = connection_of(event);
  if (has_no_addresses(event)) {
    last_device_without_addresses_ = subject.device;
  } else if (!event.source.is_wildcard()) {
    device_by_address_.at(event.source.without_port()) = subject.device;
  }
  if (is_listener(event)) return listeners_.bound(event);
  ThreadHint& hint = threads_.of(event);
  hint.attached = std::move(subject);
  hint.attached_at = event.time;
}

IdRef KernelIds::take_sender(const Event& event, std::uint32_t device_index, std::uint8_t port) {
  const IdRef ref = std::exchange(threads_.of(event).sending, {});
  KernelId* id = registry_.find(ref);
  if (id == nullptr) return {};
  id->subject.port = port;
  id->message_posted = true;
  DeviceRegistry& devices = ledger_.known_devices();
  const Name& device = devices.name_of(device_index);
  if (device.empty() && !id->subject.device.empty()) {
    devices.name_index(device_index, id->subject.device);  // saved text has no dump
  } else if (!device.empty() && id->subject.device != device) {
    id->subject.device = device;  // an address is only a hint of the device
    lifecycle_.set_state(*id, id->state);
  }
  return ref;
}

void KernelIds::message_left(IdRef ref, Message message, std::optional<Nanos> unanswered_since) {
  KernelId* id = registry_.find(ref);
  if (id == nullptr) return;
  // The peer answers a disconnect only when its application does, so that silence proves nothing by itself.
  if (message == Message::dreq) {
    if (unanswered_since && id->state == IdState::disconnecting) lifecycle_.cut_off(*id);
    return;
  }
  if (id->state != IdState::connecting) return;
  id->message_left = true;
  if (!unanswered_since) return;
  if (is_doubted(*id)) {
    id->epoch = epoch_;
    lifecycle_.check_stall(*id);
  }
  lifecycle_.retried(*id, *unanswered_since);
}

void KernelIds::qp_failed(KernelId& id) {
  id.lost = true;
  if (id.state == IdState::established) lifecycle_.set_state(id, IdState::disconnecting);
}

void KernelIds::check_stalls() {
  for (; !unanswered_.empty(); unanswered_.pop_front()) {
    KernelId* id = registry_.find(unanswered_.front().id);
    if (id == nullptr || !may_stall(*id)) continue;
    if (unanswered_.front().time > ledger_.time()) break;
    if (!is_doubted(*id)) lifecycle_.check_stall(*id);
  }
}

void KernelIds::rename_device(const Name& from, const Name& to) {
  registry_.for_each([&](KernelId& id) {
    if (id.subject.device != from) return;
    id.subject.device = to;
    lifecycle_.set_state(id, id.state);
  });
  listeners_.rename_device(from, to);
  forget_addresses_of(from);
}

void KernelIds::forget_addresses_of(const Name& device) {
  device_by_address_.erase_if([&](const auto& hint) { return hint.second == device; });
}

void KernelIds::distrust() {
  ++epoch_;
  threads_.clear();
}

void KernelIds::clear() {
  registry_.clear();
  listeners_.clear();
  unanswered_.clear();
}

}  // namespace cmwatch
