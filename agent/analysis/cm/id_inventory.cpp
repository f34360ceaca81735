#include "agent/analysis/cm/id_inventory.h"

namespace cmwatch {
namespace {

// A dump is read at once, and the events from before it arrive a little later.
constexpr Nanos kDumpGrace = 2 * kSecond;
// The kernel ends an unanswered attempt sooner than this, with an event.
constexpr Nanos kLongestAttempt = 120 * kSecond;
constexpr std::size_t kDestroysRemembered = 4096;

}  // namespace

void IdInventory::clear() {
  doubted_.clear();
  listed_as_closed_.clear();
  lately_destroyed_.clear();
  dump_ = {};
}

void IdInventory::destroyed(const KernelId& id) {
  if (lately_destroyed_.size() >= kDestroysRemembered) lately_destroyed_.pop_front();
  lately_destroyed_.emplace_back(ledger_.time(), id.key + id.number);
}

void IdInventory::advance() {
  drop_unlisted();
  close_as_listed();
  give_up_on_doubted();
}

void IdInventory::on_dump_ended(const Event& event, const InventoryEnded& ended) {
  dump_.time = event.time;
  dump_.unchecked = ledger_.authority().now(Source::tracefs);  // or its ids were not looked at
  exclusive_ = ended.exclusive;
}

void IdInventory::on_dump_began(const Event& event) {
  drop_unlisted();
  dump_ = {};
  for (auto at = lately_destroyed_.rbegin(); at != lately_destroyed_.rend() && at->first >= event.time; ++at)
    dump_.destroyed_since.insert(at->second);
}

void IdInventory::on_device_listed(const Event& event) {
  if (dump_.devices.size() < DeviceRegistry::kMaxDevices) dump_.devices.insert(device_name_of(event));
}

void IdInventory::on_listed(const Event& event, const IdListed& listed) {
  if (!ledger_.authority().now(Source::tracefs)) return;
  const bool no_addresses = has_no_addresses(event);
  if (no_addresses ? listed.state == IdState::listening : event.destination.empty()) return listeners_.listed(event);
  const Name device = device_name_of(event);
  KernelId* id = registry_.find(event, [&](const KernelId& twin) { return twin.subject.device == device; });
  if (id != nullptr && id->subject.device != device && id->seen == event.time) id = nullptr;  // its twin, in this dump
  if (id != nullptr && ids_.is_doubted(*id) && id->qp != 0 && listed.qp != 0 && id->qp != listed.qp) {  // another life
    registry_.erase(*std::exchange(id, nullptr));
    ledger_.anomaly(Anomaly::id_vanished);
  }
  if (id == nullptr) {
    if (dump_.destroyed_since.contains(IdRegistry::key_of(event) + event.id) ||
        (no_addresses && listed.state == IdState::idle))
      return;
    id = &ids_.begin(event, IdState::idle, listeners_.owner_of(event.source) != nullptr ? Side::passive : Side::active);
    id->from_dump = id->resolved = true;
    ids_.doubt(*id);
  }
  if (id->subject.device.empty()) id->subject.device = device;
  if (ids_.is_doubted(*id) && id->state != IdState::closed && event.time >= id->seen) {
    if (listed.guessed && id->state == IdState::connecting && !std::exchange(id->queued_as_doubted, true)) {
      doubted_.push_back({IdRegistry::ref_of(*id), event.time + kLongestAttempt});
    }
    if (is_connected(*id) && listed.state == IdState::closed) {  // the event that counts its end may be on its way
      ids_.confirm(*id);
      listed_as_closed_.push_back({IdRegistry::ref_of(*id), event.time + kDumpGrace});
    } else if (!listed.guessed) {
      ids_.confirm(*id);
      id->state =
          listed.state == IdState::established && id->state == IdState::disconnecting ? id->state : listed.state;
      if (id->state == IdState::connecting && id->request == 0) {
        id->request = event.time;
        id->adopted = true;
      }
      if (may_stall(*id)) ids_.await_answer(*id, event.time);
    }
  }
  lifecycle_.set_state(*id, id->state);
  ledger_.writer().note(FactKind::has_address, id->subject);
  id->seen = std::max(id->seen, event.time);
  id->absences = 0;
  registry_.set_qp(*id, listed.qp);
  const bool kernel_consumer = event.pid == 0 && !event.process.empty();
  // The kernel probe may have seen a mount that the agent cannot.
  const bool adds_nothing =
      id->kernel_consumer && id->subject.owner.process == event.process.text() && event.workload.empty();
  if ((kernel_consumer && !adds_nothing) || id->subject.owner.process.empty()) id->subject.owner = owner_of(event);
  id->kernel_consumer = id->kernel_consumer || kernel_consumer;
}

// A dump can skip an id while others go, and shows only this namespace's devices.
void IdInventory::drop_unlisted() {
  if (!dump_.unchecked || ledger_.time() - dump_.time <= kDumpGrace) return;
  dump_.unchecked = false;
  const auto covered = [&](const Name& device) { return !exclusive_ || dump_.devices.contains(device); };
  const auto gone = registry_.erase_if([&](KernelId& id) {
    // An id without a device is in no dump.
    const bool expected = id.subject.device.empty() ? ids_.is_doubted(id) : covered(id.subject.device);
    return expected && id.seen < dump_.time && ++id.absences >= 2;
  });
  if (gone > 0) ledger_.anomaly(Anomaly::id_vanished, static_cast<double>(gone));
  listeners_.drop_unlisted(dump_.time, covered);
}

void IdInventory::close_as_listed() {
  for (; !listed_as_closed_.empty() && listed_as_closed_.front().time <= ledger_.time();
       listed_as_closed_.pop_front()) {
    if (KernelId* id = registry_.find(listed_as_closed_.front().id)) lifecycle_.set_state(*id, IdState::closed);
  }
}

// Pending, established and failed look alike in a dump without a QP. By now it is not pending.
void IdInventory::give_up_on_doubted() {
  for (; !doubted_.empty() && doubted_.front().time <= ledger_.time(); doubted_.pop_front()) {
    KernelId* id = registry_.find(doubted_.front().id);
    if (id == nullptr) continue;
    id->queued_as_doubted = false;
    if (!ids_.is_doubted(*id) || id->state != IdState::connecting) continue;
    lifecycle_.set_state(*id, IdState::idle);
    ledger_.anomaly(Anomaly::id_ambiguous);
  }
}

}  // namespace cmwatch
