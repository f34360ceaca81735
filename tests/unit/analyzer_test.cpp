#include <gmock/gmock.h>

#include "tests/unit/recorded_analysis.h"

namespace cmwatch {
namespace {

using testing::HasSubstr;

Event from_app(int second, Kind kind, std::uint64_t id, int code = 0, int status = 0,
               const std::string& peer = "192.0.2.2") {
  return {.time = second * kSecond,
          .kind = kind,
          .origin = Origin::engine,
          .pid = 7,
          .id = id,
          .code = code,
          .status = status,
          .source = "192.0.2.1:" + std::to_string(id),
          .destination = peer + ":1",
          .device = "hca",
          .process = "app"};
}

Event from_kernel(int second, Kind kind, std::uint64_t id, int code = 0, int status = 0) {
  Event event = from_app(second, kind, id, code, status);
  event.origin = kind >= Kind::cm_destroy_enter && kind <= Kind::cm_destroy_return ? Origin::kprobe : Origin::tracefs;
  event.tid = 7;
  return event;
}

Event tick(int second) { return {.time = second * kSecond}; }

void request_in_kernel(RecordedAnalysis& run, int second, std::uint64_t id) {
  run.feed(from_kernel(second, Kind::cm_attach, id));
  run.feed(from_kernel(second, Kind::cm_event, id, number(CmEvent::addr_resolved)));
  run.feed(from_kernel(second, Kind::cm_send, id, number(Message::req)));
}

TEST(Authority, GoesByTheTimeOfTheEventNotOfItsArrival) {
  RecordedAnalysis run;
  run.up(Source::tracefs, 0, 10 * kSecond);
  request_in_kernel(run, 15, 2);
  run.feed(from_kernel(15, Kind::cm_send, 2, number(Message::rtu)));
  run.feed(coverage_event(20 * kSecond, Source::tracefs, false));
  for (const int second : {5, 15, 25}) run.feed(from_app(second, Kind::connect, second / 10 + 1));
  EXPECT_EQ(run.sum(Metric::connects), 3);
}

TEST(Authority, OneSourceCountsEachTimeout) {
  for (const int sources : {1, 2, 3}) {
    RecordedAnalysis run;
    run.up(Source::lttng);
    if (sources >= 2) run.up(Source::kmsg, ability::kTimeouts);
    if (sources >= 3) run.up(Source::kprobe, ability::kTimeouts);
    if (sources >= 3) run.feed(from_kernel(10, Kind::cm_destroy_timeout, 1));
    if (sources >= 2) run.feed({.time = 10 * kSecond, .kind = Kind::log_timeout, .origin = Origin::kmsg});
    run.feed(from_app(10, Kind::destroy_timeout, 1));
    EXPECT_EQ(run.sum(Metric::destroy_timeouts), 1);
    EXPECT_EQ(run.sum(Metric::destroys_stuck), 1);
    EXPECT_EQ(run.of_kind(FindingKind::destroy_timeout).at(0).lower_bound, sources == 2);
  }
}

TEST(Destroys, TheOwnerIsWhoSentTheRequestNotWhoDestroys) {
  RecordedAnalysis run;
  request_in_kernel(run, 1, 1);
  for (Event event : {from_kernel(2, Kind::cm_destroy, 1), from_kernel(12, Kind::cm_destroy_timeout, 1)}) {
    event.pid = event.tid = 99;
    event.process = "kworker/0:1";
    run.feed(event);
  }
  EXPECT_EQ(run.analyzer.snapshot().stuck.at(0).subject.owner(), "app[7]");
}

TEST(Destroys, EndAfter25SilentSecondsAndCloseTheIncident) {
  RecordedAnalysis run;
  for (const int second : {10, 20}) run.feed(from_kernel(second, Kind::cm_destroy_timeout, 1));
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
  run.feed(from_kernel(1, Kind::cm_destroy_enter, 1));
  for (int second = 2; second < 35; ++second) run.feed(tick(second));
  run.feed(from_kernel(35, Kind::cm_destroy_return, 1));
  run.feed(tick(100));
  EXPECT_EQ(run.sum(Metric::destroy_timeouts), 3);
  EXPECT_EQ(run.sum(Metric::destroys_stuck), 0);
}

TEST(Applications, AReusedIdIsANewLife) {
  RecordedAnalysis run;
  run.up(Source::lttng);
  for (const int second : {1, 2}) {
    run.feed(from_app(second, Kind::connect_begin, 1));
    run.feed(from_app(second, Kind::connect, 1));
  }
  EXPECT_EQ(run.sum(Metric::connects, {"hca", "active", "established"}), 2);
  EXPECT_EQ(run.sum(Metric::disconnects, {"hca", "destroyed"}), 1);
  EXPECT_EQ(run.sum(Metric::connections), 1);
}

TEST(Applications, ARemovalCountsOnceHoweverManyIdsHearOfIt) {
  RecordedAnalysis run;
  for (const int id : {1, 2}) run.feed(from_app(1, Kind::connect, id));
  run.feed(from_app(2, Kind::remove, 1));
  run.feed(from_app(5, Kind::connect, 3));
  run.feed(from_app(6, Kind::remove, 2));
  EXPECT_EQ(run.sum(Metric::device_removals), 1);
  run.feed(from_app(7, Kind::remove, 3));
  EXPECT_EQ(run.sum(Metric::device_removals), 2);
}

TEST(Applications, CannotUseUpTheDeviceLabels) {
  RecordedAnalysis run({.max_devices = 4});
  for (int id = 1; id <= 10; ++id) {
    Event event = from_app(1, Kind::connect, id);
    event.device = "fake" + std::to_string(id);
    run.feed(event);
  }
  run.feed({.kind = Kind::device_seen, .origin = Origin::sysfs, .code = 1, .device = "real"});
  EXPECT_EQ(run.sum(Metric::connects, {"other"}), 8);
  EXPECT_EQ(run.sum(Metric::device_info, {"real"}), 1);
}

TEST(Inventory, MayOvertakeTheEventsOfTheIdsThatItLists) {
  RecordedAnalysis run;
  run.up(Source::tracefs);
  for (const Kind kind : {Kind::inventory_id, Kind::inventory_end}) {
    Event listed = from_kernel(5, kind, 1, number(IdState::connecting));
    listed.origin = Origin::netlink;
    run.feed(listed);
  }
  request_in_kernel(run, 4, 1);
  run.feed(tick(9));
  run.feed(from_kernel(10, Kind::cm_destroy, 1));
  EXPECT_EQ(run.sum(Metric::connects), 1);
  EXPECT_EQ(run.sum(Metric::connects, {"hca", "active", "abandoned"}), 1);
}

TEST(Labels, APeerThatHasLongBeenQuietMakesRoom) {
  RecordedAnalysis run({.max_peers = 1});
  const int rejected = number(Outcome::rejected);
  run.feed(from_app(1, Kind::connect, 1, rejected, 8, "192.0.2.8"));
  run.feed(from_app(2, Kind::connect, 2, rejected, 8, "192.0.2.9"));
  EXPECT_EQ(run.sum(Metric::peer_failures, {"hca", "other"}), 1);
  run.feed(from_app(4000, Kind::connect, 3, rejected, 8, "192.0.2.9"));
  EXPECT_EQ(run.sum(Metric::peer_failures, {"hca", "192.0.2.9"}), 1);
  EXPECT_EQ(run.sum(Metric::peer_failures, {"hca", "192.0.2.8"}), 0);
  EXPECT_EQ(run.sum(Metric::connects), 3);
}

TEST(Diagnosis, OneDeadPeerIsNotAllPeersFailing) {
  RecordedAnalysis run;
  run.feed(from_app(1, Kind::connect, 9));
  for (const int id : {1, 2, 3, 4})
    run.feed(from_app(80, Kind::connect, id, number(Outcome::unreachable), -110, "192.0.2.9"));
  ASSERT_EQ(run.of_kind(FindingKind::peer_down).size(), 1U);
  EXPECT_THAT(run.of_kind(FindingKind::peer_down)[0].what, HasSubstr("192.0.2.9"));
  EXPECT_TRUE(run.of_kind(FindingKind::all_peers_failing).empty());
  for (const int id : {5, 6, 7}) {
    run.feed(from_app(90, Kind::connect, id, number(Outcome::unreachable), -110, "192.0.2.1" + std::to_string(id)));
  }
  EXPECT_EQ(run.of_kind(FindingKind::all_peers_failing).size(), 1U);
}

TEST(Diagnosis, APeerThatAnswersOtherAttemptsIsSlowAndNotDown) {
  RecordedAnalysis run;
  const auto ask = [&](int second, std::initializer_list<int> ids) {
    for (const int id : ids) run.feed(from_app(second, Kind::progress, id, number(Step::request_sent), 0, "192.0.2.9"));
  };
  ask(1, {1, 2, 3, 4});
  run.feed(from_app(5, Kind::connect, 4, number(Outcome::established), 0, "192.0.2.9"));
  ask(12, {5, 6, 7});
  EXPECT_EQ(run.of_kind(FindingKind::connect_stalled).size(), 3U);
  EXPECT_TRUE(run.of_kind(FindingKind::peer_down).empty());
  ask(23, {8});
  EXPECT_EQ(run.of_kind(FindingKind::peer_down).size(), 1U);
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
  request_in_kernel(run, 1, 1);
  run.feed(from_kernel(1, Kind::cm_send, 1, number(Message::rtu)));
  run.feed(from_kernel(9, Kind::cm_event, 1, number(CmEvent::unreachable), -110));
  EXPECT_EQ(run.sum(Metric::connects), 1);
  EXPECT_EQ(run.sum(Metric::established_unreachable), 1);
}

TEST(Diagnosis, ARetryStormIsAnIncreaseNotALargeCounter) {
  RecordedAnalysis run;
  Event retries{.kind = Kind::cm_counter,
                .origin = Origin::sysfs,
                .id = 1,
                .detail = number(CounterGroup::cm_tx_retries),
                .value = 5000,
                .device = "hca"};
  run.feed(retries);
  EXPECT_TRUE(run.findings.empty());
  retries.value += 150;
  run.feed(retries);
  EXPECT_EQ(run.of_kind(FindingKind::retry_storm).size(), 1U);
}

TEST(Diagnosis, TheApplicationNamesTheOwnerOfTheKernelsQpEvent) {
  RecordedAnalysis run;
  run.up(Source::lttng);
  run.up(Source::kprobe, ability::kQpEvents);
  run.feed({.time = kSecond,
            .kind = Kind::qp_event,
            .origin = Origin::kprobe,
            .code = number(AsyncEvent::qp_fatal),
            .device = "hca"});
  run.feed(from_app(1, Kind::qp_event, 1, number(AsyncEvent::qp_fatal)));
  EXPECT_EQ(run.sum(Metric::qp_events), 1);
  ASSERT_EQ(run.findings.size(), 1U);
  EXPECT_EQ(run.findings[0].subject.owner(), "app[7]");
}

}  // namespace
}  // namespace cmwatch
