// Squares the kernel's ids with netlink's dumps: at the start, after gaps, and now and then.
#pragma once

#include <unordered_set>

#include "agent/analysis/cm/kernel_ids.h"

namespace cmwatch {

class IdInventory {
 public:
  IdInventory(Ledger& ledger, KernelIds& ids) : ledger_(ledger), ids_(ids) {}

  void on_dump_began(const Event& event);
  void on_device_listed(const Event& event);
  void on_listed(const Event& event, const IdListed& listed);
  void on_dump_ended(const Event& event, const InventoryEnded& ended);
  // A dump that is on its way may still list it.
  void destroyed(const KernelId& id);
  void advance();
  void clear();
  bool waits_for_time() const { return !doubted_.empty() || !listed_as_closed_.empty() || dump_.unchecked; }
  bool hides_devices() const { return exclusive_; }

 private:
  struct Dump {
    Nanos time = 0;
    bool unchecked = false;
    std::set<Name> devices{};
    std::unordered_set<std::uint64_t> destroyed_since{};
  };

  void drop_unlisted();
  void close_as_listed();
  void give_up_on_doubted();

  Ledger& ledger_;
  KernelIds& ids_;
  Lifecycle& lifecycle_ = ids_.lifecycle();
  IdRegistry& registry_ = ids_.registry();
  Listeners& listeners_ = ids_.listeners();
  std::deque<IdDue> doubted_;
  std::deque<IdDue> listed_as_closed_;
  std::deque<std::pair<Nanos, std::uint64_t>> lately_destroyed_;
  Dump dump_;
  bool exclusive_ = false;
};

}  // namespace cmwatch
