// How trackers state facts.
#pragma once

#include "agent/facts/fact_store.h"
#include "probes/events/qp_setup.h"

namespace cmwatch {

class FactWriter {
 public:
  explicit FactWriter(FactStore& store) : store_(store) {}

  void learn_use_from(std::function<bool(const Name&)> is_unused) { is_unused_ = std::move(is_unused); }
  void enter(const Event& event);
  // What follows is stated because time has passed, and owes nothing to the event in hand.
  void leave() { from_log_ = false; }
  // The store has the facts up to `time` from an earlier run, so events that are replayed until then state none.
  void resume_after(Nanos time) { stored_until_ = time; }

  // Returns the id of the fact that counts it.
  std::uint64_t state(Fact fact);
  void state(FactKind kind, const Subject& subject, const Name& words = {}) { state(about(kind, subject, words)); }
  // About `subject`, now, and of the grade that the event in hand has.
  Fact about(FactKind kind, const Subject& subject, const Name& words = {}) const;
  // `value` tells several states of one kind, device and owner apart.
  void open(FactKind kind, const Subject& subject, Nanos since, const Name& words, std::int64_t value = 0);
  // Those of the device's port; 0 is any port.
  void close(std::initializer_list<FactKind> kinds, const Subject& where, const Name& ending);
  void close(const std::function<bool(const Fact&)>& which, Nanos time, const Name& ending);
  // A success or an address. A healthy host has many alike, and states one of them a second.
  void note(FactKind kind, const Subject& subject, std::uint16_t service = 0, std::optional<Grade> grade = {});
  void note_setup(const Subject& subject, const QpSetup& setup, std::uint32_t number, std::uint32_t remote);
  // A QP that was connected before we began to look.
  void note_listed(const Subject& subject, std::uint32_t number, std::uint32_t remote);
  // The states that have opened, and the losses that were stated, since the last call.
  std::vector<Fact> take_opened() { return std::exchange(opened_, {}); }
  bool is_quiet() const { return !store_.has_evidence(); }

 private:
  // Whether a process's QP of that sort is still to be listed; or else, whether it is time to note it without.
  std::optional<bool> admit_qp(const Subject& subject, std::uint64_t sort);

  FactStore& store_;
  RecentMap<std::uint64_t, Nanos, 4096> noted_;
  RecentMap<std::uint64_t, std::pair<Nanos, std::size_t>, 4096> setups_;  // when each was noted, and its QPs
  std::function<bool(const Name&)> is_unused_;                            // of a device
  std::vector<Fact> opened_;
  Nanos time_ = 0;
  Nanos stored_until_ = -kLatestTime;
  bool from_log_ = false;
  bool is_stored_ = false;
};

}  // namespace cmwatch
