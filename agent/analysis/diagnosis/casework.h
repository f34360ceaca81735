// What the judge's steps share: the facts in order, which verdict has taken each, and when an episode of them ends.
#pragma once

#include <deque>
#include <utility>

#include "agent/analysis/diagnosis/judge.h"
#include "agent/analysis/diagnosis/rules.h"

namespace cmwatch {

struct Clue {
  const Fact* fact = nullptr;
  Verdict* verdict = nullptr;
  bool refuted = false;  // it can still be an effect
  Name job{};

  bool is_free() const { return verdict == nullptr && !refuted; }
  const Fact* operator->() const { return fact; }
};

// Facts that follow each other closely, with no success between.
class Episode {
 public:
  Episode() = default;
  // It is not over, even at the end of the input, until this has passed without a relapse.
  explicit Episode(Nanos probation) : probation_(probation) {}

  // `mended` is the success that ends the fact, if one does.
  void add(Clue& clue, const Fact* mended);
  bool takes(const Fact& fact) const { return std::pair(fact.known, fact.order) < closes_; }
  // Makes the verdict last at least as long as this.
  void time(Verdict& verdict, Moment moment) const;
  Nanos known() const { return clues.front()->fact->known; }
  Nanos closes() const { return closes_.first; }
  // The last time at which it is known to have gone on, or the time of its end.
  Nanos until() const { return is_over() ? mended_ : closes_.first == kLatestTime ? kLatestTime : last_; }
  bool is_over() const { return mended_ <= closes_.first && closes_.first != kLatestTime; }

  std::vector<Clue*> clues;

 private:
  std::pair<Nanos, std::uint64_t> closes_{-kLatestTime, 0};
  Nanos last_ = -kLatestTime;
  Nanos mended_ = -kLatestTime;
  Nanos probation_ = 0;
  std::string_view ending_;
};

class Casework {
 public:
  Casework(Facts facts, const Topology& places, const Sight& watches, Moment moment);

  // Each in the order in which they were known.
  std::span<Clue* const> of_kind(FactKind kind) const { return by_kind_[static_cast<std::size_t>(kind)]; }
  std::span<Clue* const> on_host(const Name& host, Nanos from = -kLatestTime, Nanos until = kLatestTime) const;

  // The first success of that kind with the fact's peer or device that goes on after `time`.
  const Fact* success(FactKind kind, const Fact& about, Nanos time, std::uint64_t order = 0) const;
  const Fact* mending(const Fact& fact, std::optional<FactKind> kind) const {
    return kind ? success(*kind, fact, fact.last, fact.order) : nullptr;
  }
  // Whether a fact's time can be compared with other hosts'.
  bool shares_clock(const Fact& fact) const;
  Moment moment_of(const Fact& fact) const;
  // False, until `time` has come on the fact's clock.
  bool has_come(Nanos time, const Fact& fact);

  Verdict& open(FaultCause cause) {
    return verdicts.emplace_back(Verdict{
        .cause = cause, .state = FaultState::over, .begin = kLatestTime, .known = kLatestTime, .end = -kLatestTime});
  }
  void take_evidence(Verdict& verdict, const Episode& episode) const;
  static void take_effect(Verdict& verdict, Clue& clue);
  // Leaves `other` without evidence, and so void.
  void merge(Verdict& verdict, Verdict& other) const;

  const Topology& topology;
  const Sight& sight;
  std::deque<Verdict> verdicts;
  Nanos changes = kLatestTime;

 private:
  using SuccessKey = std::tuple<FactKind, Name, Address, std::uint16_t>;
  static SuccessKey success_key(FactKind kind, const Fact& fact);

  Moment moment_;
  bool one_clock_ = true;
  std::vector<Clue> clues_;
  std::array<std::vector<Clue*>, kNames<FactKind>.size()> by_kind_;
  std::map<Name, std::vector<Clue*>> by_host_;
  std::map<SuccessKey, std::vector<const Fact*>> successes_;  // by their last time
};

inline bool may_be_same(const Name& a, const Name& b) { return a.empty() || b.empty() || a == b; }
inline Nanos until(const Verdict& verdict) { return verdict.state == FaultState::active ? kLatestTime : verdict.end; }
// "gpu-01, gpu-02 and 5 more"
std::string list_of(const std::set<std::string>& names);

}  // namespace cmwatch
