// The ends of connections, and which two of them are one. An end is where it is, its own number and the other end's:
// those of two QPs, or the ports of a CM attempt.
#pragma once

#include <algorithm>
#include <optional>
#include <tuple>
#include <vector>

#include "probes/events/event.h"

namespace cmwatch {

class Ends {
 public:
  struct End {
    std::uint64_t where = 0;
    std::uint32_t number = 0;
    std::uint32_t remote = 0;
    Nanos time = 0;
    auto operator<=>(const End&) const = default;
  };

  // Each is known by its place among those that were added.
  void add(End end) { ends_.emplace_back(end, ends_.size()); }
  // After the last has been added.
  void sort() { std::ranges::sort(ends_); }

  // The end at `there` that has the same two numbers the other way round. Numbers are given out again, so it is the one
  // of the least `rank`, and then the nearest in time. One that has no rank does not fit.
  template <typename Rank>
  std::optional<std::size_t> other_end(const End& ours, std::uint64_t there, Rank rank) const {
    constexpr std::ptrdiff_t kNeighbours = 32;
    const End mirrored{there, ours.remote, ours.number, ours.time};
    const auto is_alike = [&](const End& end) {
      return end.where == there && end.number == ours.remote && end.remote == ours.number;
    };
    const auto next = std::lower_bound(ends_.begin(), ends_.end(), std::pair(mirrored, std::size_t{0}));
    auto at = next;
    while (at != ends_.begin() && next - at < kNeighbours && is_alike((at - 1)->first)) --at;
    std::optional<std::tuple<int, Nanos, std::size_t>> best;
    for (; at != ends_.end() && at - next < kNeighbours && is_alike(at->first); ++at) {
      const std::optional<int> its = rank(at->second);
      const std::tuple fit(its.value_or(0), std::abs(at->first.time - ours.time), at->second);
      if (its && (!best || fit < *best)) best = fit;
    }
    return best ? std::optional(std::get<2>(*best)) : std::nullopt;
  }

 private:
  std::vector<std::pair<End, std::size_t>> ends_;
};

}  // namespace cmwatch
