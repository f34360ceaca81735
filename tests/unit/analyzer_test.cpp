#include <gmock/gmock.h>

#include "tests/unit/stories.h"

namespace cmwatch {
namespace {

using testing::HasSubstr;

TEST(Authority, GoesByTheTimeOfTheEventNotOfItsArrival) {
  RecordedAnalysis run;
  run.up(Source::tracefs, 0, 10 * kSecond);
  request_in_kernel(run, 15, 2);
  run.feed(from_kernel(15, 2, MessageSent{Message::rtu}));
  run.feed(coverage_event(20 * kSecond, Source::tracefs, false));
  for (const int second : {5, 15, 25}) run.feed(from_app(second, second / 10 + 1, established()));
  EXPECT_EQ(run.sum(Metric::connects), 3);
}

TEST(Authority, OneSourceCountsEachTimeout) {
  for (const int sources : {1, 2, 3}) {
    RecordedAnalysis run;
    run.up(Source::lttng);
    if (sources >= 2) run.up(Source::kmsg, ability::kTimeouts);
    if (sources >= 3) run.up(Source::kprobe, ability::kTimeouts);
    if (sources >= 3) run.feed(from_kprobe(10, CmDestroyTimedOut{}));
    if (sources >= 2) run.feed({.time = 10 * kSecond, .origin = Origin::kmsg, .payload = LoggedTimeout{}});
    run.feed(from_app(10, 1, DestroyTimedOut{.cause = Cause::kernel}));
    EXPECT_EQ(run.sum(Metric::destroy_timeouts), 1);
    EXPECT_EQ(run.sum(Metric::destroys_stuck), 1);
    EXPECT_EQ(run.of_kind(FindingKind::destroy_timeout).at(0).lower_bound, sources == 2);
  }
}

// Linux 5.10 resends after 6.1 s, so an engine that allows one retry gives up just after the 10 s of a stall.
TEST(Stalls, AreCountedWhereverATickFallsAmongAnApplicationsEvents) {
  for (const bool tick_is_first : {true, false}) {
    RecordedAnalysis run;
    run.up(Source::lttng);
    for (int id = 1; id <= 3; ++id) run.feed(from_app(1, id, StepDone{Step::request_sent}));
    const Event read_until{.time = seconds(13), .origin = Origin::preload};
    if (tick_is_first) run.feed(read_until);
    for (int id = 1; id <= 3; ++id) run.feed(from_app(13.2, id, AttemptEnded{Outcome::abandoned}));
    if (!tick_is_first) run.feed(read_until);
    EXPECT_EQ(run.sum(Metric::findings, {"connect_stalled"}), 3) << tick_is_first;
  }
}

TEST(Destroys, TheOwnerIsWhoSentTheRequestNotWhoDestroys) {
  RecordedAnalysis run;
  request_in_kernel(run, 1, 1);
  for (Event event : {from_kernel(2, 1, IdDestroyed{}), from_kprobe(12, CmDestroyTimedOut{})}) {
    event.pid = event.tid = 99;
    event.process = "kworker/0:1";
    run.feed(event);
  }
  EXPECT_EQ(run.analyzer.snapshot().stuck.at(0).subject.owner.text(), "app[7]");
}

TEST(Destroys, EndAfter25SilentSecondsAndCloseTheIncident) {
  RecordedAnalysis run;
  for (const int second : {10, 20}) run.feed(from_kprobe(second, CmDestroyTimedOut{}));
  run.feed(tick(44));
  EXPECT_EQ(run.sum(Metric::destroys_stuck), 1);
  run.feed(tick(46));
  EXPECT_EQ(run.sum(Metric::destroys_stuck), 0);
  EXPECT_EQ(run.sum(Metric::incidents), 1);
  EXPECT_THAT(run.of_kind(FindingKind::incident_end).at(0).reason, HasSubstr("2 timeouts on 1 id"));
}

TEST(Destroys, TicksTimeThemWhereTheKernelHasNoTimeout) {
  RecordedAnalysis run;
  run.up(Source::kprobe, ability::kDestroyEntry | ability::kDestroyReturn);
  run.feed(from_kprobe(1, CmDestroyEntered{}));
  for (int second = 2; second < 35; ++second) run.feed(tick(second));
  run.feed(from_kprobe(35, CmDestroyReturned{}));
  run.feed(tick(100));
  EXPECT_EQ(run.sum(Metric::destroy_timeouts), 3);
  EXPECT_EQ(run.sum(Metric::destroys_stuck), 0);
}

TEST(Applications, AReusedIdIsANewLife) {
  RecordedAnalysis run;
  run.up(Source::lttng);
  for (const int second : {1, 2}) {
    run.feed(from_app(second, 1, AttemptBegan{Side::active}));
    run.feed(from_app(second, 1, established()));
  }
  EXPECT_EQ(run.sum(Metric::connects, {"hca", "active", "established"}), 2);
  EXPECT_EQ(run.sum(Metric::disconnects, {"hca", "destroyed"}), 1);
  EXPECT_EQ(run.sum(Metric::connections), 1);
}

TEST(Applications, ARemovalCountsOnceHoweverManyIdsHearOfIt) {
  RecordedAnalysis run;
  for (const int id : {1, 2}) run.feed(from_app(1, id, established()));
  run.feed(from_app(2, 1, ToldOfRemoval{}));
  run.feed(from_app(5, 3, established()));
  run.feed(from_app(6, 2, ToldOfRemoval{}));
  EXPECT_EQ(run.sum(Metric::device_removals), 1);
  run.feed(from_app(7, 3, ToldOfRemoval{}));
  EXPECT_EQ(run.sum(Metric::device_removals), 2);
}

TEST(Applications, CannotUseUpTheDeviceLabels) {
  RecordedAnalysis run({.max_devices = 4});
  for (int id = 1; id <= 10; ++id) {
    Event event = from_app(1, id, established());
    event.device = "fake" + std::to_string(id);
    run.feed(event);
  }
  run.feed(about_device(0, DeviceSeen{.present = true}, "real"));
  EXPECT_EQ(run.sum(Metric::connects, {"other"}), 8);
  EXPECT_EQ(run.sum(Metric::device_info, {"real"}), 1);
}

TEST(Inventory, MayOvertakeTheEventsOfTheIdsThatItLists) {
  RecordedAnalysis run;
  run.up(Source::tracefs);
  for (const Payload& what : {Payload(IdListed{IdState::connecting}), Payload(InventoryEnded{})}) {
    Event listed = from_kernel(5, 1, what);
    listed.origin = Origin::netlink;
    run.feed(listed);
  }
  request_in_kernel(run, 4, 1);
  run.feed(tick(9));
  run.feed(from_kernel(10, 1, IdDestroyed{}));
  EXPECT_EQ(run.sum(Metric::connects), 1);
  EXPECT_EQ(run.sum(Metric::connects, {"hca", "active", "abandoned"}), 1);
}

TEST(Labels, APeerThatHasLongBeenQuietMakesRoom) {
  RecordedAnalysis run({.max_peers = 1});
  run.feed(from_app(1, 1, nobody_listens(), "192.0.2.8"));
  run.feed(from_app(2, 2, nobody_listens(), "192.0.2.9"));
  EXPECT_EQ(run.sum(Metric::peer_failures, {"hca", "other"}), 1);
  run.feed(from_app(4000, 3, nobody_listens(), "192.0.2.9"));
  EXPECT_EQ(run.sum(Metric::peer_failures, {"hca", "192.0.2.9"}), 1);
  EXPECT_EQ(run.sum(Metric::peer_failures, {"hca", "192.0.2.8"}), 0);
  EXPECT_EQ(run.sum(Metric::connects), 3);
}

TEST(Diagnosis, AStallShowsLongBeforeTheKernelGivesUp) {
  RecordedAnalysis run;
  run.up(Source::tracefs);
  request_in_kernel(run, 1, 1);
  run.feed(tick(10));
  EXPECT_EQ(run.sum(Metric::connects_stalled), 0);
  for (const int second : {11, 12}) run.feed(tick(second));
  EXPECT_EQ(run.sum(Metric::connects_stalled), 1);
  EXPECT_EQ(run.of_kind(FindingKind::connect_stalled).size(), 1U);
}

TEST(Diagnosis, UnreachableOnAnEstablishedConnectionIsNoAttempt) {
  RecordedAnalysis run;
  connect_in_kernel(run, 1, 1);
  run.feed(from_kernel(9, 1, CmEventRaised{CmEvent::unreachable, -ETIMEDOUT}));
  EXPECT_EQ(run.sum(Metric::connects), 1);
  EXPECT_EQ(run.sum(Metric::established_unreachable), 1);
}

TEST(Diagnosis, ARetryStormIsAnIncreaseNotALargeCounter) {
  RecordedAnalysis run;
  const auto retries = [](Message message, std::int64_t total) {
    return about_device(0, CmCounter{1, CounterGroup::cm_tx_retries, message, total});
  };
  run.feed(retries(Message::req, 5000));
  for (const int total : {0, 500}) run.feed(retries(Message::drep, total));  // for ids that are already destroyed
  EXPECT_TRUE(run.findings.empty());
  run.feed(retries(Message::req, 5150));
  EXPECT_EQ(run.of_kind(FindingKind::retry_storm).size(), 1U);
}

TEST(Diagnosis, TheApplicationNamesTheOwnerOfTheKernelsQpEvent) {
  RecordedAnalysis run;
  run.up(Source::lttng);
  run.up(Source::kprobe, ability::kQpEvents);
  run.feed({.time = kSecond, .origin = Origin::kprobe, .device = "hca", .payload = QpEvent{AsyncEvent::qp_fatal}});
  run.feed(from_app(1, 1, QpEvent{AsyncEvent::qp_fatal}));
  EXPECT_EQ(run.sum(Metric::qp_events), 1);
  ASSERT_EQ(run.findings.size(), 1U);
  EXPECT_EQ(run.findings[0].fact.owner.text(), "app[7]");
}

}  // namespace
}  // namespace cmwatch
