// Follows the ids of traced applications, from the rdma_cm provider's events.
#pragma once

#include <unordered_set>

#include "agent/analysis/cm/device_tracker.h"
#include "agent/analysis/cm/lifecycle.h"
#include "agent/analysis/destroy/destroy_tracker.h"
#include "agent/analysis/port/port_tracker.h"
#include "agent/model/connection_row.h"

namespace cmwatch {

class ApplicationTracker {
 public:
  ApplicationTracker(Ledger& ledger, DestroyTracker& destroys, DeviceTracker& devices, PortTracker& ports)
      : ledger_(ledger),
        lifecycle_(ledger, Lifecycle::View::indirect),
        destroys_(destroys),
        devices_(devices),
        ports_(ports) {}

  void consume(const Event& event);
  void process_exited(const Event& event);
  void advance();
  bool waits_for_time() const { return !unanswered_.empty() || !exited_.empty(); }
  void clear();
  void describe(Snapshot& snapshot) const { lifecycle_.describe(snapshot); }
  void list(const RowSink& sink) const {
    for (const auto& [key, id] : ids_) {
      if (is_listed(id)) sink({.subject = id.subject, .state = id.state, .since = id.begin});
    }
  }

 private:
  struct Key {
    std::uint64_t pid_namespace;
    std::uint64_t id;
    std::uint32_t pid;

    bool operator==(const Key&) const = default;
  };
  struct KeyHash {
    // A process numbers its ids in order and mostly uses them so. Neighbours get neighbouring buckets, for the cache.
    std::size_t operator()(const Key& key) const noexcept {
      constexpr std::uint64_t kRun = 256;
      const std::uint64_t run = key.id / kRun ^ (std::uint64_t{key.pid} << 24) ^ (key.pid_namespace << 32);
      return run * 0x9e3779b97f4a7c15 + key.id % kRun;
    }
  };
  struct Entry : Connection {
    Call failed_call = Call::create_qp;
    int failed_errno = 0;
  };

  static Key key_of(const Event& event) { return {event.pid_namespace, event.id, event.pid}; }
  Entry& begin(const Event& event, IdState state, Side side);
  Entry* find(const Event& event);
  Entry& find_or_adopt(const Event& event, IdState state, Side side);
  void progress(const Event& event, const StepDone& done);
  void connect(const Event& event, const AttemptEnded& ended);
  void call(const Event& event, const CallReturned& returned, Entry* entry);
  void requested(const Event& event, Entry& entry);
  void note_step(const Event& event);
  void check_stalls();

  Ledger& ledger_;
  Lifecycle lifecycle_;
  DestroyTracker& destroys_;
  DeviceTracker& devices_;
  PortTracker& ports_;
  std::unordered_map<Key, Entry, KeyHash> ids_;
  std::set<std::pair<std::uint64_t, std::uint32_t>> exited_;
  std::unordered_set<Key, KeyHash> unanswered_;  // so that a sweep need not walk every connection
};

}  // namespace cmwatch
