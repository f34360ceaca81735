// Whatever is lost of what the hosts saw, the gate says no more than it did.
#include "agent/health/act.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

namespace cmwatch {
namespace {

constexpr Nanos kEnd = 1000 * kSecond;

class Gate : public testing::Test {
 protected:
  Nanos up_to(Nanos most) { return std::uniform_int_distribution<Nanos>(0, most)(dice_); }
  bool chance(int percent) { return up_to(99) < percent; }

  HostRecord any_host() {
    HostRecord host{
        .has_agent = true, .last = kEnd, .watched = {{0, kEnd}}, .watched_until = kEnd, .went_down = chance(5)};
    if (chance(30)) lose_span(host);
    while (chance(40)) {
      const Nanos begin = up_to(kEnd);
      const bool is_over = chance(50);
      host.own_faults.push_back(
          {.cause = chance(50) ? FaultCause::port_down : static_cast<FaultCause>(up_to(kNames<FaultCause>.size() - 1)),
           .certainty = chance(80) ? Certainty::observed : Certainty::suspected,
           .state = is_over ? FaultState::over : FaultState::active,
           .begin = begin,
           .end = is_over ? std::optional(begin + up_to(kEnd - begin)) : std::nullopt});
    }
    return host;
  }

  // A fault that ended in that span is never seen to end.
  void lose_span(HostRecord& host) {
    const Nanos from = up_to(kEnd);
    const Period lost{from, chance(30) ? kEnd : from + up_to(kEnd - from)};
    host.gaps.push_back({lost, "dropped them"});
    std::erase_if(host.own_faults,
                  [&](const Fault& fault) { return fault.begin >= lost.from && fault.begin <= lost.until; });
    for (Fault& fault : host.own_faults) {
      if (fault.end < lost.from || fault.end > lost.until) continue;
      fault.state = FaultState::active;
      fault.end.reset();
    }
  }

 private:
  std::mt19937_64 dice_{20270102};  // NOLINT(cert-msc32-c,cert-msc51-cpp)
};

TEST_F(Gate, LosingAnAnswerOrASpanOfTimeAddsNoDrainAndNoAllClear) {
  int drained = 0;
  int cleared = 0;
  for (int round = 0; round < 20'000; ++round) {
    const HostRecord whole = any_host();
    HostRecord lesser = whole;
    if (chance(20)) {
      lesser = {.was_asked_in_vain = true};
    } else {
      lose_span(lesser);
    }
    const Nanos from = up_to(kEnd);
    const Period job{from, from + up_to(kEnd - from)};
    const auto clears = [&](const HostRecord& host) {
      const bool is_blind = why_blind(host, job.from, job).has_value();
      const bool is_hit = std::ranges::any_of(
          host.own_faults, [&](const Fault& fault) { return fault.begin > job.from && fault.begin < job.until; });
      return is_all_clear(
          {.may_be_hit = is_hit, .hosts_with_agents = is_blind ? 0U : 1U, .other_hosts = is_blind ? 1U : 0U});
    };
    ASSERT_LE(must_drain(lesser), must_drain(whole)) << "round " << round;
    ASSERT_LE(clears(lesser), clears(whole)) << "round " << round;
    drained += must_drain(lesser) ? 1 : 0;
    cleared += clears(lesser) ? 1 : 0;
  }
  EXPECT_GT(std::min(drained, cleared), 500) << "both answers are still given";
}

}  // namespace
}  // namespace cmwatch
