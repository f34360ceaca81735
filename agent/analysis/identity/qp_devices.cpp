#include "agent/analysis/identity/qp_devices.h"

namespace cmwatch {

QpDevice* QpDevices::at(std::uint32_t index) {
  if (devices_.size() < DeviceRegistry::kMaxDevices || devices_.contains(index)) return &devices_[index];
  ledger_.anomaly(Anomaly::qp_untracked);
  return nullptr;
}

bool QpDevices::put(QpDevice& device, std::uint32_t number, Qp qp) {
  std::size_t total = 0;
  for (const auto& [index, each] : devices_) total += each.table.entries().size();
  if (total >= ledger_.options().max_qps && device.table.find(number) == nullptr) {
    ledger_.anomaly(Anomaly::qp_untracked);
    device.overflowed = true;
    return false;
  }
  device.table.put(number, std::move(qp));
  return true;
}

Qp QpDevices::qp_of(const Event& event, std::uint32_t remote, QpState state) {
  return {.owner = owner_of(event),
          .source = event.source,
          .destination = event.destination,
          .since = event.time,
          .remote = remote,
          .state = state == QpState::err ? Qp::State::error : Qp::State::ready};
}

// An id can outlive its QP, whose number then goes to another.
KernelId* QpDevices::id_of(std::uint32_t index, std::uint32_t number, const Qp& qp) const {
  KernelId* id = ids_.find_by_qp(ledger_.known_devices().name_of(index), number);
  if (id == nullptr || (id->state == IdState::closed && !qp.adopted && id->seen < qp.since)) return nullptr;
  const bool other_process = qp.owner.pid != 0 && id->subject.owner.pid != 0 && qp.owner.pid != id->subject.owner.pid;
  return other_process ? nullptr : id;
}

Qp QpDevices::with_its_connection(std::uint32_t index, std::uint32_t number, Qp qp) const {
  const KernelId* id = id_of(index, number, qp);
  if (id == nullptr) return qp;
  const Subject& subject = id->subject;
  if (!subject.destination.empty()) std::tie(qp.source, qp.destination) = std::tie(subject.source, subject.destination);
  if (qp.owner.pid == 0 && !subject.owner.process.empty()) qp.owner = subject.owner;
  qp.established = id->state == IdState::established || id->state == IdState::disconnecting;
  return qp;
}

Subject QpDevices::subject_of(std::uint32_t index, const Qp& qp) const {
  return {qp.source, qp.destination, ledger_.known_devices().name_of(index), 0, qp.owner};
}

// A device that is added again keeps its name, and gets a higher index.
std::optional<std::uint32_t> QpDevices::index_of(const Name& name) const {
  for (auto device = devices_.rbegin(); device != devices_.rend() && !name.empty(); ++device) {
    if (ledger_.known_devices().name_of(device->first) == name) return device->first;
  }
  return std::nullopt;
}

}  // namespace cmwatch
