#include "agent/analysis/identity/qp_table.h"

#include <utility>

namespace cmwatch {
namespace {

constexpr std::size_t kMaxEndings = 16'384;
// Far longer than a dump takes within the default budget, for as many QPs as a device usually has.
constexpr Nanos kEndingsKept = 600 * kSecond;

}  // namespace

void QpTable::count(const Qp& qp, int change) {
  states_[static_cast<std::size_t>(qp.state)] += change;
  const auto owner = owners_.try_emplace(qp.owner).first;
  if ((owner->second += change) == 0) owners_.erase(owner);
}

Qp* QpTable::find(std::uint32_t number) {
  const auto entry = entries_.find(number);
  return entry != entries_.end() ? &entry->second : nullptr;
}

void QpTable::put(std::uint32_t number, Qp qp) {
  const auto [entry, added] = entries_.try_emplace(number);
  count(qp, 1);
  if (!added) count(entry->second, -1);
  entry->second = std::move(qp);
}

void QpTable::set_state(Qp& qp, Qp::State state) {
  --states_[static_cast<std::size_t>(std::exchange(qp.state, state))];
  ++states_[static_cast<std::size_t>(state)];
}

void QpTable::erase(std::uint32_t number) {
  if (const auto entry = entries_.extract(number)) count(entry.mapped(), -1);
}

void QpTable::note_ending(QpEnding ending) {
  while (!endings_.empty() && (endings_.size() >= kMaxEndings || ending.time - endings_.front().time > kEndingsKept)) {
    forgotten_until_ = endings_.front().time;
    endings_.pop_front();
  }
  endings_.push_back(std::move(ending));
}

}  // namespace cmwatch
