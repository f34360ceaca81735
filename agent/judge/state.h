// What the rules share while the judge runs: which verdict has taken each fact, and how long facts last.
#pragma once

#include <algorithm>
#include <functional>
#include <utility>

#include "agent/judge/judge.h"
#include "agent/judge/rules.h"
#include "agent/judge/wording.h"

namespace cmwatch {

struct FactRef {
  const PlacedFact& at;
  Verdict* verdict = nullptr;
  bool refuted = false;    // it can still be an effect
  bool follows = false;    // of a QP's failure: its peer had ended or failed by the time that it began to wait
  bool is_victim = false;  // of a process's end: it had met a failure of its own

  bool is_free() const { return verdict == nullptr && !refuted; }
  const Fact* operator->() const { return at.fact; }
  const Fact& operator*() const { return *at.fact; }
};
using FactRefs = std::span<FactRef* const>;

// Facts that follow each other closely, with no success between.
class Episode {
 public:
  Episode() = default;
  // It is not over, even at the end of the input, until this has passed without a relapse.
  explicit Episode(Nanos probation) : probation_(probation) {}

  // `mended` is the success that ends the fact, if one does.
  void add(FactRef& ref, const Fact* mended);
  bool takes(const Fact& fact) const { return std::pair(fact.known, fact.order) < closes_; }
  // Makes the verdict last at least as long as this.
  void time(Verdict& verdict, Moment moment) const;
  FactRef& first() const { return *facts.front(); }
  Nanos closes() const { return closes_.first; }
  // The last time at which it is known to have gone on, or the time of its end.
  Nanos until() const { return is_over() ? mended_ : closes_.first == kLatestTime ? kLatestTime : last_; }
  bool is_over() const { return mended_ <= closes_.first && closes_.first != kLatestTime; }

  std::vector<FactRef*> facts;

 private:
  std::pair<Nanos, std::uint64_t> closes_{-kLatestTime, 0};
  Nanos last_ = -kLatestTime;
  Nanos mended_ = -kLatestTime;
  Nanos probation_ = 0;
  std::string_view ending_;
};

// Facts in time order, by any key.
class FactIndex {
 public:
  void add(FactRef& ref) { (ref.at.time != 0 ? dated_ : undated_).push_back(&ref); }
  // Visits those that were known between the two times, and those whose time cannot be compared, until it returns true.
  template <typename Visit>
  bool any(Nanos from, Nanos until, Visit visit) const {
    const auto first = std::ranges::lower_bound(dated_, from, {}, [](const FactRef* ref) { return ref->at.time; });
    for (auto at = first; at != dated_.end() && (*at)->at.time <= until; ++at) {
      if (visit(**at)) return true;
    }
    return std::ranges::any_of(undated_, [&](FactRef* ref) { return visit(*ref); });
  }
  template <typename Visit>
  void each(Nanos from, Nanos until, Visit visit) const {
    any(from, until, [&](FactRef& ref) { return visit(ref), false; });
  }

 private:
  std::vector<FactRef*> dated_;
  std::vector<FactRef*> undated_;
};

class JudgeState {
 public:
  JudgeState(const Placed& input, Moment moment);

  // Each in the order in which they were known.
  std::span<FactRef> all() { return facts_; }
  FactRefs of_kind(FactKind kind) const { return by_kind_[static_cast<std::size_t>(kind)]; }
  FactRefs on_host(const Host& host, Nanos from = -kLatestTime, Nanos until = kLatestTime) const;
  // A host's, and a job's, ends of processes and failures of QPs.
  const FactIndex& ends_and_failures(const Host& host) const { return ends_and_failures_[host.index]; }
  const FactIndex& of_job(std::size_t job) const { return by_job_[job]; }
  // The timeouts that may lead to a host which has a fault of a device or a listener.
  const FactIndex& towards(const Host& host) const { return towards_[host.index]; }
  // The effects that a fault with that peer may have on the host. Those that name no peer are under none.
  // It begins at the first that went on until `from`.
  FactRefs symptoms(const Host& host, const Address& peer, Nanos from) const;

  // The first success of that kind with the fact's peer or device that goes on after `time`.
  const Fact* success(FactKind kind, const Fact& about, Nanos time, std::uint64_t order = 0) const;
  const Fact* mending(const Fact& fact, std::optional<FactKind> kind) const {
    return kind ? success(*kind, fact, fact.last, fact.order) : nullptr;
  }
  Moment moment_of(const FactRef& ref) const;
  // False, until `time` has come on the fact's clock.
  bool has_come(Nanos time, const FactRef& ref);

  // Those of its facts that no verdict has.
  void take_evidence(Verdict& verdict, const Episode& episode);
  void take_evidence(Verdict& verdict, FactRef& ref);
  void take_effect(Verdict& verdict, FactRef& ref);

  const Placed& placed;
  std::vector<FactRef*> taken;  // by the verdict in hand
  Nanos changes = kLatestTime;

 private:
  using SuccessKey = std::tuple<FactKind, Name, Address, std::uint16_t>;
  static SuccessKey success_key(FactKind kind, const Fact& fact);
  struct Symptoms {
    std::vector<FactRef*> facts;
    std::vector<Nanos> latest;  // the last time of each, or of any before it

    void add(FactRef& ref);
  };

  Moment moment_;
  std::vector<FactRef> facts_;
  std::array<std::vector<FactRef*>, kNames<FactKind>.size()> by_kind_;
  std::vector<std::vector<FactRef*>> by_host_;
  std::vector<FactIndex> ends_and_failures_;
  std::vector<FactIndex> by_job_;
  std::vector<FactIndex> towards_;
  std::map<std::pair<std::size_t, Address>, Symptoms> symptoms_;
  std::map<SuccessKey, std::vector<const Fact*>> successes_;  // by their last time
};

// How well the facts that are still free support a candidate. More is better, and no failures is not at all.
struct Support {
  std::size_t failures = 0;
  int preference = 0;  // among those that explain as many

  auto operator<=>(const Support&) const = default;
};

struct Candidate {
  std::function<Support()> support;
  std::function<void(Verdict&)> conclude;  // gives it its cause, evidence and culprits
};
using Candidates = std::vector<Candidate>;

// For a candidate that stands or falls with one fact.
inline std::function<Support()> while_free(const FactRef& ref) {
  return [&ref] { return Support{ref.is_free() ? 1U : 0U}; };
}

inline bool may_be_same(const Name& a, const Name& b) { return a.empty() || b.empty() || a == b; }
inline Nanos until(const Verdict& verdict) { return verdict.state == FaultState::active ? kLatestTime : verdict.end; }
// Without passing the ends of time.
inline Nanos later(Nanos time, Nanos by) { return std::min(time, kLatestTime - by) + by; }

}  // namespace cmwatch
