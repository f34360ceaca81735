// The kernel's ids as far as we know them: which there are, which are in doubt, and which wait for an answer.
#pragma once

#include <deque>

#include "agent/analysis/cm/lifecycle.h"
#include "agent/analysis/identity/listeners.h"
#include "agent/analysis/identity/thread_hints.h"

namespace cmwatch {

// The kernel prints AF_IB addresses as it prints none.
inline bool has_no_addresses(const Event& event) { return event.source.empty() && event.destination.empty(); }
inline bool is_listener(const Event& event) { return !event.source.empty() && event.destination.empty(); }

struct IdDue {
  IdRef id;
  Nanos time;
};

class KernelIds {
 public:
  explicit KernelIds(Ledger& ledger) : ledger_(ledger) {}

  KernelId& begin(const Event& event, IdState state, Side side);
  KernelId* find(const Event& event, IdState likely);
  KernelId* find_or_adopt(const Event& event, IdState state, Side side);
  void attached(const Event& event);
  void requested(KernelId& id);
  void await_answer(const KernelId& id, Nanos asked);
  void check_stalls();
  // The CM hears nothing of it, and would call the connection established for ever.
  void qp_failed(KernelId& id);

  // Events were lost. What is known stays, and each id's state is in doubt until an event or a dump confirms it.
  void distrust();
  bool is_doubted(const KernelId& id) const { return id.epoch != epoch_; }
  void confirm(KernelId& id) const { id.epoch = epoch_; }
  void doubt(KernelId& id) const { id.epoch = epoch_ - 1; }

  // The id whose message the thread is posting.
  IdRef take_sender(const Event& event, std::uint32_t device_index, std::uint8_t port);
  // `unanswered_since` is when the same message left before.
  void message_left(IdRef ref, Message message, std::optional<Nanos> unanswered_since);

  void rename_device(const Name& from, const Name& to);
  void forget_addresses_of(const Name& device);
  void clear();
  bool any_seen() const { return any_seen_; }
  bool waits_for_time() const { return !unanswered_.empty(); }

  Lifecycle& lifecycle() { return lifecycle_; }
  IdRegistry& registry() { return registry_; }
  Listeners& listeners() { return listeners_; }
  ThreadHints& threads() { return threads_; }

 private:
  Ledger& ledger_;
  Lifecycle lifecycle_{ledger_, Lifecycle::View::kernel};
  IdRegistry registry_{ledger_};
  Listeners listeners_{ledger_};
  ThreadHints threads_{ledger_};
  RecentMap<SocketAddress, Name, 2048> device_by_address_;
  Name last_device_without_addresses_;
  std::deque<IdDue> unanswered_;  // in the order of their requests
  std::uint32_t epoch_ = 0;
  bool any_seen_ = false;
};

}  // namespace cmwatch
