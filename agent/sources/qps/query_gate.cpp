#include "agent/sources/qps/query_gate.h"

#include <algorithm>
#include <utility>

namespace cmwatch {

Nanos QueryGate::spend(Query query, std::size_t count, Nanos now) {
  const std::lock_guard lock(mutex_);
  spent_[number(query)] += count;
  paid_until_ = std::max(paid_until_, now - kSavings) + price_ * static_cast<Nanos>(count);
  return std::max<Nanos>(paid_until_ - now, 0);
}

std::size_t QueryGate::allowance(Nanos now) const {
  const std::lock_guard lock(mutex_);
  return static_cast<std::size_t>(std::clamp<Nanos>(now - paid_until_, 0, kSavings) / price_);
}

QueryGate::Counts QueryGate::take_spent() {
  const std::lock_guard lock(mutex_);
  return std::exchange(spent_, {});
}

std::shared_ptr<QueryGate> QueryGates::of(std::uint32_t device) {
  if (per_second_ == 0) return nullptr;
  const std::lock_guard lock(mutex_);
  auto& gate = gates_[device];
  if (!gate) gate = std::make_shared<QueryGate>(per_second_);
  return gate;
}

void QueryGates::forget(std::uint32_t device) {
  const std::lock_guard lock(mutex_);
  gates_.erase(device);
}

}  // namespace cmwatch
