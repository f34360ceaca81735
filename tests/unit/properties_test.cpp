// Seeded property tests of the trackers and the limiter. RC_PARAMS="seed=N" tries another seed.
#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <cstdlib>

#include "exporters/log_limiter.h"
#include "probes/events/stored_event.h"
#include "probes/events/text.h"
#include "tests/unit/choices.h"
#include "tests/unit/stories.h"

namespace cmwatch {
namespace {

const int kSeeded = setenv("RC_PARAMS", "seed=1 max_success=150", 0);

// One client's life as the kernel and as the application would tell it.
std::vector<Event> life(std::uint64_t id, Outcome outcome) {
  std::vector<Event> events;
  const auto application = [&](Payload what) { events.push_back(from_app(0, id, what)); };
  const auto kernel = [&](Payload what) { events.push_back(from_kernel(0, id, what)); };
  application(AttemptBegan{Side::active});
  kernel(IdAttached{});
  kernel(CmEventRaised{CmEvent::addr_resolved});
  kernel(MessageSent{Message::req});
  application(StepDone{Step::request_sent});
  if (outcome == Outcome::established) kernel(MessageSent{Message::rtu});
  if (outcome == Outcome::rejected) kernel(CmEventRaised{CmEvent::rejected, 8});
  if (outcome == Outcome::unreachable) kernel(CmEventRaised{CmEvent::unreachable, -ETIMEDOUT});
  application(AttemptEnded{outcome});
  application(DestroyBegan{});
  kernel(IdDestroyed{});
  application(DestroyEnded{});
  return events;
}

RC_GTEST_PROP(Trackers, CountEachAttemptOnceInAnyInterleaving, (bool kernel_on)) {
  const auto outcomes = *rc::gen::container<std::vector<Outcome>>(
      rc::gen::element(Outcome::established, Outcome::rejected, Outcome::unreachable, Outcome::abandoned));
  std::vector<std::vector<Event>> lives;
  for (const Outcome outcome : outcomes) {
    lives.push_back(life(lives.size() + 1, outcome));
    std::reverse(lives.back().begin(), lives.back().end());
  }
  RecordedAnalysis run;
  run.up(Source::lttng);
  if (kernel_on) run.up(Source::tracefs);
  for (Nanos now = 1; !lives.empty(); now += kMillisecond) {
    const auto next = lives.begin() + below(lives.size());
    next->back().time = now;
    if (kernel_on || next->back().from_application()) run.feed(next->back());
    next->pop_back();
    if (next->empty()) lives.erase(next);
  }
  const MetricSet metrics = run.analyzer.snapshot().metrics;
  for (const Outcome outcome : all<Outcome>()) {
    RC_ASSERT(metrics.sum(Metric::connects, {"hca", "active", name(outcome)}) ==
              std::count(outcomes.begin(), outcomes.end(), outcome));
  }
  RC_ASSERT(metrics.sum(Metric::disconnects) == metrics.sum(Metric::connects, {"*", "*", "established"}));
  RC_ASSERT(metrics.sum(Metric::connections) == 0);
}

RC_GTEST_PROP(Trackers, KeepFindingsAndMetricsInStepOnAnyInput, ()) {
  RecordedAnalysis run({.max_ids = 4, .max_peers = 1});
  const std::array<const char*, 4> addresses{"", "0.0.0.0:1", "192.0.2.1:1", "[::1]:2"};
  Nanos now = 1;
  for (int left = below(200); left > 0; --left) {
    now += below(3) * kSecond;
    const v1::Record record{.time = now,
                            .kind = static_cast<std::uint8_t>(below(kNames<Kind>.size())),
                            .origin = static_cast<std::uint8_t>(below(5)),
                            .pid = 1,
                            .tid = static_cast<std::uint32_t>(below(2)),
                            .id = static_cast<std::uint64_t>(below(3)),
                            .code = below(14) - 1,
                            .detail = below(3),
                            .status = below(12) - 1,
                            .value = below(3),
                            .source = addresses[below(4)],
                            .destination = addresses[below(4)],
                            .device = below(2) != 0 ? "hca" : ""};
    Event event;
    RC_ASSERT(v1::lift(record, event));
    run.feed(event);
  }
  run.analyzer.finish();
  const MetricSet metrics = run.analyzer.snapshot().metrics;
  const auto found = [&](FindingKind kind) { return metrics.sum(Metric::findings, {name(kind)}); };
  RC_ASSERT(found(FindingKind::destroy_timeout) == metrics.sum(Metric::destroy_timeouts));
  RC_ASSERT(found(FindingKind::rejected) == metrics.sum(Metric::rejects));
  RC_ASSERT(found(FindingKind::qp_event) + found(FindingKind::qp_error) == metrics.sum(Metric::qp_events));
  RC_ASSERT(metrics.sum(Metric::peer_failures) ==
            metrics.sum(Metric::connects) - metrics.sum(Metric::connects, {"*", "*", "established"}));
}

TEST(SlowRepeats, ASlowClientOfNoListenerTakesOneLine) {
  LogLimiter limiter(10, 5 * kSecond);
  int printed = 0;
  for (Nanos now = 0; now < 100 * kSecond; now += kSecond) {
    EXPECT_TRUE(limiter.close_windows(now).empty());
    printed += limiter.admit({.kind = FindingKind::no_listener}, now);
  }
  EXPECT_EQ(printed, 1);
  EXPECT_EQ(limiter.close_windows(kLatestTime).at(0).count, 99U);
}

RC_GTEST_PROP(Limiter, PrintedPlusSuppressedIsEverything, ()) {
  const std::size_t burst = 1 + below(4);
  LogLimiter limiter(burst, 5 * kSecond);
  std::map<FindingKind, std::uint64_t> sent;
  std::map<FindingKind, std::uint64_t> accounted;
  std::map<FindingKind, std::size_t> lines;
  const auto close = [&](Nanos time) {
    for (const Suppressed& summary : limiter.close_windows(time)) accounted[summary.kind] += summary.count;
  };
  Nanos now = 0;
  for (int left = below(300); left > 0; --left) {
    close(now += below(400) * kMillisecond);
    const Finding finding{.kind = static_cast<FindingKind>(below(3)),
                          .fact = {.count = 1 + static_cast<std::uint64_t>(below(3))}};
    const bool first_of_its_kind = !sent.contains(finding.kind);
    sent[finding.kind] += finding.count();
    const bool printed = limiter.admit(finding, now);
    RC_ASSERT(printed || !first_of_its_kind);
    if (!printed) continue;
    accounted[finding.kind] += finding.count();
    RC_ASSERT(++lines[finding.kind] <= burst * static_cast<std::size_t>(1 + now / (5 * kSecond)));
  }
  close(kLatestTime);
  RC_ASSERT(accounted == sent);
}

RC_GTEST_PROP(Text, PrintableHasNoControlCharacterAndIsStable, (const std::string& bytes)) {
  const std::string shown = printable(bytes);
  RC_ASSERT(std::none_of(shown.begin(), shown.end(), [](unsigned char c) { return c < 0x20 || c == 0x7f; }));
  RC_ASSERT(printable(shown, shown.size()) == shown);
}

}  // namespace
}  // namespace cmwatch
