// The facts of any number of hosts, from recordings, logs and agents, made fit to be judged together.
#pragma once

#include <deque>
#include <unordered_set>

#include "agent/facts/fact_store.h"
#include "agent/facts/place.h"

namespace cmwatch {

class FleetFacts {
 public:
  static constexpr std::size_t kMaxStored = 1'000'000;

  // What was made here from a host's events.
  void add(const FactStore& store);
  // What an agent stored, or what asking one showed.
  void add_stored(Fact fact);
  // Once, at the end. Its scheduler ended the processes for which `was_stopped` holds.
  std::vector<const Fact*> prepare(const std::function<bool(const Fact&)>& was_stopped);
  // How far ahead each clock was that prepare() has corrected.
  const std::map<Name, Nanos>& corrected() const { return corrected_; }
  const std::deque<Fact>& stored() const { return stored_; }
  std::uint64_t left_out() const { return left_out_; }

 private:
  void correct_clocks(std::vector<Fact*>& facts);

  std::map<Name, Nanos> corrected_;
  FactSort most_kept_ = FactSort::context;
  std::deque<Fact> made_;
  std::deque<Fact> stored_;
  std::unordered_set<std::uint64_t> stored_ids_;
  std::uint64_t left_out_ = 0;
};

}  // namespace cmwatch
