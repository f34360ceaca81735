// Which of the kernel's ids an event is about. An id is its `cm.id` with its two addresses: numbers repeat across
// devices, Lustre's and RTRS's ids share a pair, and AF_IB ids have no pair at all. Its owner is the thread that
// resolved its address or sent its message, its listener, or what netlink says; a kworker may be what destroys it.
#pragma once

#include <optional>

#include "agent/analysis/identity/connection.h"
#include "agent/analysis/sweep.h"

namespace cmwatch {

struct KernelId : Connection {
  Nanos seen = 0;
  std::uint64_t key = 0;
  std::uint32_t number = 0;
  std::uint32_t qp = 0;
  std::uint32_t epoch = 0;    // how many gaps there had been when its state was last certain
  std::uint8_t absences = 0;  // from dumps, in a row
  bool queued_as_doubted = false;
  bool from_dump = false;
  bool kernel_consumer = false;
  bool rejecting = false;
};

// Finds an id again for as long as it lives.
struct IdRef {
  std::uint64_t key = 0;
  std::uint64_t serial = 0;
};

class IdRegistry {
 public:
  explicit IdRegistry(Ledger& ledger) : ledger_(ledger) {}

  // Of several that look alike, the oldest that `fits`, or else the oldest.
  template <typename Fits>
  KernelId* find(const Event& event, Fits fits) {
    KernelId* best = nullptr;
    const auto rank = [&](const KernelId& id) { return std::pair(!fits(id), id.serial); };
    for (auto [at, end] = ids_.equal_range(key_of(event)); at != end; ++at) {
      KernelId& id = at->second;
      if (id.number == event.id && has_pair(id, event) && (best == nullptr || rank(id) < rank(*best))) best = &id;
    }
    return best;
  }
  KernelId* find(const Event& event) {
    return find(event, [](const KernelId& /*id*/) { return true; });
  }
  KernelId* find(IdRef ref);
  // For events that have addresses and no number: the oldest attempt on them that has sent no request, or the newest.
  KernelId* find_by_pair(const Event& event);
  KernelId* find_by_qp(const Name& device, std::uint32_t qp);

  // The caller starts its life.
  KernelId& add(const Event& event);
  void set_qp(KernelId& id, std::uint32_t qp);
  void erase(const KernelId& id);
  void clear();
  // Visits every id, and removes those for which `visit` is true.
  template <typename Visit>
  std::size_t erase_if(Visit visit) {
    return sweep(ids_, [&](auto& item) {
      const bool goes = visit(item.second);
      if (goes) forget_qp(item.second);
      return goes;
    });
  }
  template <typename Visit>
  void for_each(Visit visit) {
    for (auto& [key, id] : ids_) visit(id);
  }

  static IdRef ref_of(const KernelId& id) { return {id.key, id.serial}; }
  static std::uint64_t key_of(const Event& event);

 private:
  static bool has_pair(const KernelId& id, const Event& event);
  void forget_qp(const KernelId& id);

  Ledger& ledger_;
  std::unordered_multimap<std::uint64_t, KernelId> ids_;
  std::unordered_multimap<std::uint32_t, KernelId*> by_qp_;
};

}  // namespace cmwatch
