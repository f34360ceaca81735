// Attempts that end outside the CM's events, or whose event hides the cause.
#pragma once

#include "agent/analysis/cm/kernel_ids.h"

namespace cmwatch {

class Refusals {
 public:
  Refusals(Ledger& ledger, KernelIds& ids) : ledger_(ledger), ids_(ids) {}

  void on_reject_sent(const Event& event, const RejectSent& reject);
  void on_refusal_step(const Event& event, Refusal step);
  void on_resolve(const Event& event);
  void on_resolve_returned(const Event& event, const ResolveReturned& returned);
  KernelId* on_iwarp_connect_returned(const Event& event, int error);
  // Gives the id the owner and the start of the call that resolved its address. False if none is known.
  bool take_caller(const Event& event, KernelId& id);
  bool failed_locally(const Event& event, KernelId& id);
  void forget() { resolving_ = {}; }

 private:
  struct Caller {
    Owner owner{};
    Nanos began = 0;
    int waiting = 0;
    bool counted = false;  // the call itself failed
  };

  Ledger& ledger_;
  KernelIds& ids_;
  Lifecycle& lifecycle_ = ids_.lifecycle();
  IdRegistry& registry_ = ids_.registry();
  Listeners& listeners_ = ids_.listeners();
  ThreadHints& threads_ = ids_.threads();
  RecentMap<std::uint64_t, Caller, 4096> resolving_;  // by source port and destination
};

}  // namespace cmwatch
