#include "probes/preload/id_table.h"

#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>

namespace cmwatch::preload {
namespace {

// The processes whose ids this one holds, the latest first. Zeros fill it up.
using Owners = std::array<std::uint32_t, 4>;

Owners inherited{};
thread_local Owners passed_on{};

// A forked child keeps its parent's ids open, so the parent's exit, as in daemon(), does not end them. Both sides of a
// fork therefore say whose ids they hold.
void announce(const Owners& owners) {
  const int saved_errno = errno;
  for (const std::uint32_t owner : owners) {
    if (owner != 0) runtime::emit({.origin = Origin::preload}, runtime::record_of(Forked{owner}));
  }
  errno = saved_errno;
}

void before_fork() {
  passed_on = inherited;
  if (IdTable::instance().may_have_ids())
    passed_on = {static_cast<std::uint32_t>(getpid()), inherited[0], inherited[1], inherited[2]};
  announce(passed_on);
}

void in_child() {
  inherited = passed_on;
  announce(inherited);
}

}  // namespace

IdTable& IdTable::instance() {
  static std::atomic<IdTable*> current{[] {
    pthread_atfork(nullptr, nullptr, [] { current = new IdTable; });  // a lock may belong to a thread that is gone
    // LTTng is loaded by now. Its own fork wrapper holds its locks around these handlers, where a tracepoint could wait
    // for them.
    if (dlopen("liblttng-ust-fork.so.1", RTLD_NOW | RTLD_NOLOAD) == nullptr)
      pthread_atfork(before_fork, nullptr, in_child);
    return new IdTable;
  }()};
  return *current;
}

Tracked IdTable::add(const rdma_cm_id* id) {
  auto tracked = std::make_shared<TrackedId>();
  const std::lock_guard lock(mutex_);
  ids_[id] = tracked;
  return tracked;
}

Tracked IdTable::find_or_add(const rdma_cm_id* id) {
  const std::lock_guard lock(mutex_);
  Tracked& tracked = ids_[id];
  if (!tracked) tracked = std::make_shared<TrackedId>();
  return tracked;
}

Tracked IdTable::find_for_call(const rdma_cm_id* id) {
  Tracked tracked = find_or_add(id);
  if (tracked->destroying) tracked = add(id);
  return tracked;
}

void IdTable::remove(const rdma_cm_id* id, const Tracked& tracked) {
  const std::lock_guard lock(mutex_);
  if (const auto found = ids_.find(id); found != ids_.end() && found->second == tracked) ids_.erase(found);
  forget_qp(tracked);
}

void IdTable::clear() {
  const std::lock_guard lock(mutex_);
  ids_.clear();
  event_owners_.clear();
  qps_.clear();
}

std::vector<Tracked> IdTable::all_if_idle() {
  std::vector<Tracked> all;
  if (const std::unique_lock lock(mutex_, std::try_to_lock); lock) {
    for (const auto& [id, tracked] : ids_) all.push_back(tracked);
  }
  return all;
}

bool IdTable::may_have_ids() {
  const std::unique_lock lock(mutex_, std::try_to_lock);  // a fork too may come from a signal handler
  return !lock || !ids_.empty();
}

void IdTable::event_fetched(const rdma_cm_event* event, const Tracked& owner) {
  {
    const std::lock_guard lock(owner->mutex);
    owner->unacked.emplace_back(event, runtime::UnackedEvent{event->event, static_cast<std::uint32_t>(gettid())});
  }
  const std::lock_guard lock(mutex_);
  event_owners_[event] = owner;
}

void IdTable::event_acknowledged(const rdma_cm_event* event) {
  std::unique_lock table_lock(mutex_);
  const auto entry = event_owners_.extract(event);
  table_lock.unlock();
  if (!entry) return;
  const std::lock_guard lock(entry.mapped()->mutex);
  std::erase_if(entry.mapped()->unacked, [event](const auto& unacked) { return unacked.first == event; });
}

void IdTable::set_qp(const Tracked& tracked, QpKey qp) {
  const std::lock_guard lock(mutex_);
  forget_qp(tracked);
  tracked->qp = qp;
  qps_[qp] = tracked;
}

void IdTable::forget_qp(const Tracked& tracked) {
  if (const auto found = qps_.find(tracked->qp); found != qps_.end() && found->second == tracked) qps_.erase(found);
}

Tracked IdTable::find_by_qp(QpKey qp) {
  const std::lock_guard lock(mutex_);
  const auto found = qps_.find(qp);
  return found == qps_.end() ? nullptr : found->second;
}

}  // namespace cmwatch::preload
