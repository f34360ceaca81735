#include "agent/analysis/identity/listeners.h"

#include "agent/analysis/sweep.h"

namespace cmwatch {

Listeners::Listener& Listeners::add(const Event& event) {
  make_room(by_address_, ledger_);
  const auto [at, fresh] = by_address_.try_emplace(
      event.source.empty() ? event.device.text() + " " + std::to_string(event.id) : event.source);  // AF_IB
  Listener& listener = at->second;
  const Subject subject = owned_connection_of(event);
  if (fresh) listener.subject = subject;
  listener.serial = ledger_.next_serial();
  listener.seen = std::max(listener.seen, event.time);
  listener.absences = 0;
  if (ledger_.labels().device(subject.device) != kOtherLabel) listener.devices.insert(subject.device);
  return listener;
}

void Listeners::bound(const Event& event) {
  if (!event.source.empty() && event.source.port() != 0) add(event);  // the port is chosen after the tracepoint
}

void Listeners::listed(const Event& event) {
  Listener& listener = add(event);
  if (event.pid != 0 || !event.process.empty()) listener.subject.owner = cmwatch::owner_of(event);
  listener.listens = event.as<IdListed>()->state == IdState::listening;
}

std::optional<Subject> Listeners::take(const SocketAddress& address) {
  auto node = by_address_.extract(address);
  return node ? std::optional(std::move(node.mapped().subject)) : std::nullopt;
}

void Listeners::told_of_removal(const SocketAddress& address) {
  const auto known = by_address_.find(address);
  if (known != by_address_.end() && address.is_wildcard()) ++known->second.hidden_destroys;
}

Subject Listeners::destroyed(const Event& event) {
  const Subject* owner = owner_of(event.source);
  Subject subject = owner != nullptr ? *owner : connection_of(event);
  const Subject* other = closing_at(event.time);
  closing_ = other != nullptr && other->source != subject.source ? Subject{.source = "0.0.0.0:0"} : subject;
  closing_since_ = event.time;
  const auto known = by_address_.find(event.source);
  if (known != by_address_.end() && known->second.hidden_destroys-- == 0) by_address_.erase(known);
  return subject;
}

const Subject* Listeners::closing_at(Nanos when) const {
  return closing_ && std::abs(when - closing_since_) < kSecond ? &*closing_ : nullptr;
}

void Listeners::clear() {
  by_address_.clear();
  closing_.reset();
}

std::size_t Listeners::device_removed(const Name& device) {
  std::size_t hit = 0;
  for (auto& [address, listener] : by_address_) hit += listener.devices.erase(device);
  return hit;
}

const Subject* Listeners::owner_of(const SocketAddress& address) const {
  for (const auto& candidate :
       {address, SocketAddress::wildcard(false, address.port()), SocketAddress::wildcard(true, address.port())}) {
    if (const auto known = by_address_.find(candidate); known != by_address_.end()) return &known->second.subject;
  }
  return nullptr;
}

void Listeners::drop_unlisted(Nanos dump, const std::function<bool(const Name&)>& covered) {
  sweep(by_address_, [&](auto& item) {
    Listener& listener = item.second;
    // One with no device is in no dump, and is back when a device is.
    const bool absent = listener.seen < dump && std::any_of(listener.devices.begin(), listener.devices.end(), covered);
    return absent && ++listener.absences >= 2;
  });
}

void Listeners::rename_device(const Name& from, const Name& to) {
  for (auto& [address, listener] : by_address_) {
    if (listener.devices.erase(from) > 0) listener.devices.insert(to);
    if (listener.subject.device == from) listener.subject.device = to;
  }
}

void Listeners::describe(Snapshot& snapshot) const {
  for (const auto& [address, listener] : by_address_) {
    if (!listener.listens) continue;
    for (const Name& device : listener.devices) {
      snapshot.metrics.add(Metric::connections, {ledger_.labels().known_device(device), IdState::listening});
    }
  }
}

}  // namespace cmwatch
