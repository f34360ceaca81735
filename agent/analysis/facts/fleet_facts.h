// The facts of any number of hosts, from recordings, logs and agents, made fit to be judged together.
#pragma once

#include <deque>
#include <unordered_set>

#include "agent/analysis/facts/fact_store.h"
#include "agent/analysis/facts/topology.h"

namespace cmwatch {

class FleetFacts {
 public:
  static constexpr std::size_t kMaxStored = 4'000'000;

  // What was made here from a host's events.
  void add(const FactStore& store);
  // What an agent stored, or what asking one showed.
  void add_stored(Fact fact);
  // Once, at the end.
  std::vector<const Fact*> prepare();
  const std::deque<Fact>& stored() const { return stored_; }
  std::uint64_t left_out() const { return left_out_; }

 private:
  std::deque<Fact> made_;
  std::deque<Fact> stored_;
  std::unordered_set<std::uint64_t> stored_ids_;
  std::uint64_t left_out_ = 0;
};

}  // namespace cmwatch
