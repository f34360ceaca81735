// What one device may be asked. Each question may be a firmware command, so all of the agent's threads share a budget:
// a steady rate, of which half a minute's worth can be saved up.
#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "probes/events/event.h"

#define CMWATCH_QUERIES(X) X(counters) X(qp) X(port)

namespace cmwatch {

CMWATCH_NAMED_ENUM(Query, CMWATCH_QUERIES);

class QueryGate {
 public:
  using Counts = std::array<std::size_t, kNames<Query>.size()>;

  explicit QueryGate(std::size_t per_second) : price_(kSecond / static_cast<Nanos>(per_second)) {}

  // Takes queries that were just made, and returns how long to wait before the next.
  Nanos spend(Query query, std::size_t count, Nanos now);
  // How many can be made at once.
  std::size_t allowance(Nanos now) const;
  // The same, of the half of the savings that is not kept for failures.
  std::size_t spare(Nanos now) const {
    return std::min(allowance(now - kSavings / 2), static_cast<std::size_t>(kSavings / 2 / price_));
  }
  // Since the last call.
  Counts take_spent();

 private:
  static constexpr Nanos kSavings = 30 * kSecond;

  const Nanos price_;
  mutable std::mutex mutex_;
  Nanos paid_until_ = -kSavings;
  Counts spent_{};
};

class QueryGates {
 public:
  explicit QueryGates(std::size_t per_second) : per_second_(per_second) {}

  // Null if the configuration allows no queries.
  std::shared_ptr<QueryGate> of(std::uint32_t device);
  void forget(std::uint32_t device);

 private:
  const std::size_t per_second_;
  std::mutex mutex_;
  std::map<std::uint32_t, std::shared_ptr<QueryGate>> gates_;
};

}  // namespace cmwatch
