#include "agent/analysis/identity/id_registry.h"

namespace cmwatch {

std::uint64_t IdRegistry::key_of(const Event& event) {
  if (event.source.empty() && event.destination.empty()) return event.id;
  return event.source.hash() * 65'599 + event.destination.hash();
}

bool IdRegistry::has_pair(const KernelId& id, const Event& event) {
  return id.subject.source == event.source && id.subject.destination == event.destination;
}

KernelId* IdRegistry::find(IdRef ref) {
  for (auto [at, end] = ids_.equal_range(ref.key); at != end; ++at) {
    if (at->second.serial == ref.serial) return &at->second;
  }
  return nullptr;
}

KernelId* IdRegistry::find_by_pair(const Event& event) {
  KernelId* best = nullptr;
  const auto rank = [](const KernelId& id) {
    const bool unsent = id.state == IdState::connecting && id.request == 0;
    return std::pair(!unsent, unsent ? id.serial : ~id.serial);
  };
  for (auto [at, end] = ids_.equal_range(key_of(event)); at != end; ++at) {
    if (has_pair(at->second, event) && (best == nullptr || rank(at->second) < rank(*best))) best = &at->second;
  }
  return best;
}

KernelId* IdRegistry::find_by_qp(const Name& device, std::uint32_t qp) {
  KernelId* newest = nullptr;  // an id can outlive its QP, whose number is then given out again
  for (auto [at, end] = by_qp_.equal_range(qp); at != end; ++at) {
    KernelId* id = at->second;
    if (id->subject.device == device && (newest == nullptr || id->serial > newest->serial)) newest = id;
  }
  return newest;
}

KernelId& IdRegistry::add(const Event& event) {
  make_room(ids_, ledger_, [this](const KernelId& id) { forget_qp(id); });
  const std::uint64_t key = key_of(event);
  KernelId& id = ids_.emplace(std::piecewise_construct, std::tuple(key), std::tuple())->second;
  id.key = key;
  id.number = static_cast<std::uint32_t>(event.id);
  return id;
}

void IdRegistry::set_qp(KernelId& id, std::uint32_t qp) {
  if (qp == 0 || qp == id.qp) return;
  forget_qp(id);
  id.qp = qp;
  by_qp_.emplace(qp, &id);
}

void IdRegistry::forget_qp(const KernelId& id) {
  if (id.qp == 0) return;
  const auto [begin, end] = by_qp_.equal_range(id.qp);
  const auto at = std::find_if(begin, end, [&](const auto& item) { return item.second == &id; });
  if (at != end) by_qp_.erase(at);
}

void IdRegistry::erase(const KernelId& id) {
  forget_qp(id);
  const auto [begin, end] = ids_.equal_range(id.key);
  const auto at = std::find_if(begin, end, [&](const auto& item) { return &item.second == &id; });
  if (at != end) ids_.erase(at);
}

void IdRegistry::clear() {
  by_qp_.clear();
  ids_.clear();
}

}  // namespace cmwatch
