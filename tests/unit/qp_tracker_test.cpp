// Races and devices that the lab cannot make to order.
#include <gmock/gmock.h>

#include "agent/report/qp_pairs.h"
#include "tests/unit/stories.h"

namespace cmwatch {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

constexpr std::uint32_t kIndex = 4;
constexpr std::uint32_t kSeesAll = QpWatch::kListed | QpWatch::kRetries | QpWatch::kRnrRetries | QpWatch::kNoHiddenQps;
constexpr const char* kOtherPeer = "192.0.2.3";

class Qps : public testing::Test, public RecordedAnalysis {
 protected:
  explicit Qps(AnalysisOptions options = {}) : RecordedAnalysis(std::move(options)) {
    for (const Source source : {Source::tracefs, Source::netlink}) up(source);
    up(Source::kprobe, ability::kQps | ability::kQpEvents);
    feed(about_device(0, DeviceSeen{}));
    asked(0, InventoryBegan{});
    feed(about_device(0, DeviceListed{kIndex}));
    asked(0, InventoryEnded{});
    dump(0.5, {}, QpDump::all);
    asked(0.6, QpWatch{kIndex, kSeesAll});
    pass(1);
  }

  void asked(double second, Payload what) {
    feed({.time = seconds(second), .origin = Origin::netlink, .payload = what});
  }
  void pass(double second) { feed({.time = seconds(second), .origin = Origin::tracefs}); }
  void connect(double second, std::uint32_t qp, const std::string& job, const std::string& peer = kPeer,
               std::uint32_t pid = 7) {
    feed({.time = seconds(second),
          .origin = Origin::kprobe,
          .pid = pid,
          .source = "192.0.2.1",
          .destination = peer,
          .process = "app",
          .workload = job,
          .payload = QpMoved{kIndex, qp, 99, QpState::rtr, QpState::rts}});
  }
  void close(double second, std::uint32_t qp) {
    feed(from_kprobe(second, QpMoved{kIndex, qp, 0, QpState::rts, QpState::err}));
  }
  void destroy(double second, std::uint32_t qp) { feed(from_kprobe(second, QpDestroyed{kIndex, qp})); }
  void rise(double second, std::uint32_t count, QpFailure cause = QpFailure::retry_exceeded, double window = 2) {
    asked(second, QpErrorsCounted{kIndex, cause, count, seconds(window)});
  }
  void listed(double second, std::uint32_t qp, QpState state = QpState::err) {
    asked(second, QpListed{kIndex, qp, 99, state});
  }
  // From `second`, for a tenth of one.
  void dump(double second, std::initializer_list<std::uint32_t> in_error, QpDump scope = QpDump::errors) {
    for (const std::uint32_t qp : in_error) listed(second + 0.05, qp);
    asked(second + 0.1, QpDumpEnded{kIndex, scope, seconds(0.1)});
  }
  std::vector<std::string> blamed() const {
    std::vector<std::string> lines;
    for (const Finding& f : of_kind(FindingKind::qp_failed)) {
      lines.push_back(std::to_string(f.count()) + " " + f.cause + " " + f.fact.owner.text() + " > " +
                      f.destination.text() + (f.fact.grade == Grade::inferred ? " ?" : ""));
    }
    return lines;
  }
  std::string reason() const { return of_kind(FindingKind::qp_failed).at(0).reason; }
  std::pair<double, double> gauge() const {
    return {sum(Metric::qps, {"hca", "ready"}), sum(Metric::qps, {"hca", "error"})};
  }
};

TEST_F(Qps, AnOwnersMoveToErrorIsNoFailureEvenIfTheDumpIsFirstWithTheNews) {
  connect(2, 10, "slurm:1");
  connect(2, 11, "slurm:2", kOtherPeer);
  rise(10, 1);
  dump(10.01, {10, 11});
  EXPECT_THAT(blamed(), IsEmpty());
  close(10.02, 11);
  pass(11);
  EXPECT_THAT(blamed(), ElementsAre("1 retry_exceeded app[7] slurm:1 > 192.0.2.2"));
  EXPECT_EQ(sum(Metric::qp_failures), 1);
  EXPECT_EQ(gauge(), std::pair(0.0, 2.0));
}

TEST_F(Qps, AGoneQpIsKnownIfNoOtherEndedThen) {
  connect(2, 10, "slurm:1");
  connect(2, 11, "slurm:2", kOtherPeer);
  connect(2, 12, "slurm:3", kOtherPeer);
  destroy(7, 11);
  destroy(9, 10);
  rise(10, 1);
  dump(10.01, {});
  pass(11);
  EXPECT_THAT(blamed(), ElementsAre("1 retry_exceeded app[7] slurm:1 > 192.0.2.2"));
}

TEST_F(Qps, OfSeveralGoneQpsOnlyWhatTheyShareIsSaid) {
  connect(2, 10, "slurm:1", kPeer, 7);
  connect(2, 11, "slurm:1", kOtherPeer, 8);
  connect(2, 12, "slurm:2", kOtherPeer);
  connect(2, 13, "slurm:3", kOtherPeer, 9);
  destroy(9, 10);
  destroy(9, 11);
  rise(10, 1);
  dump(10.01, {});
  destroy(19, 12);
  destroy(19, 13);
  rise(20, 1);
  dump(20.01, {});
  pass(21);
  EXPECT_THAT(blamed(), ElementsAre("1 retry_exceeded slurm:1 > ", "1 retry_exceeded unknown > 192.0.2.3"));
  EXPECT_THAT(reason(), AllOf(HasSubstr("192.0.2.2, 192.0.2.3"), Not(HasSubstr("slurm:2"))));
  EXPECT_THAT(of_kind(FindingKind::qp_failed).at(1).reason, HasSubstr("slurm:2, slurm:3"));
  EXPECT_EQ(sum(Metric::peer_silent, {"hca", kPeer}), 0);
}

TEST_F(Qps, WhereQpsCanHideAGoneOneIsOnlySuspected) {
  asked(1, QpWatch{kIndex, kSeesAll & ~QpWatch::kNoHiddenQps, "DEVX"});
  connect(2, 10, "slurm:1");
  destroy(9, 10);
  rise(10, 1);
  dump(10.01, {});
  pass(11);
  EXPECT_THAT(blamed(), ElementsAre("1 retry_exceeded app[7] slurm:1 > 192.0.2.2 ?"));
  EXPECT_EQ(analyzer.snapshot().faults.at(0).certainty, Certainty::suspected);
  EXPECT_EQ(sum(Metric::coverage, {"qps"}), 1);
}

TEST_F(Qps, MoreFailuresThanQpsBlameNobodyAndNameTheJobsThere) {
  connect(2, 10, "slurm:1");
  connect(2, 11, "slurm:2");
  destroy(9, 10);
  rise(10, 5);
  dump(10.01, {});
  pass(11);
  EXPECT_THAT(blamed(), ElementsAre("5 retry_exceeded unknown >  ?"));
  EXPECT_THAT(reason(), HasSubstr("slurm:1, slurm:2"));
  EXPECT_EQ(sum(Metric::qp_failures, {"hca", "retry_exceeded"}), 5);
}

TEST_F(Qps, TwoCausesAtOnceAreNotDealtOutByGuess) {
  connect(2, 10, "slurm:1", kPeer, 7);
  connect(2, 11, "slurm:2", kOtherPeer, 8);
  rise(10, 1);
  rise(10, 1, QpFailure::rnr_retry_exceeded);
  dump(10.01, {10, 11});
  pass(11);
  EXPECT_THAT(blamed(), ElementsAre("1 retry_exceeded unknown > ", "1 rnr_retry_exceeded unknown > "));
}

TEST_F(Qps, OneThatFailsDuringADumpCountsOnceWhicheverDumpFindsIt) {
  for (const std::uint32_t qp : {10, 11, 12}) connect(2, qp, "slurm:1");
  rise(10, 1);
  listed(10.05, 10);
  listed(10.05, 11);
  rise(10.2, 2, QpFailure::retry_exceeded, 0.2);
  asked(10.11, QpDumpEnded{kIndex, QpDump::errors, seconds(0.1)});
  pass(11);
  dump(12.2, {10, 11, 12});
  pass(13);
  EXPECT_THAT(blamed(), ElementsAre("2 retry_exceeded app[7] slurm:1 > 192.0.2.2",
                                    "1 retry_exceeded app[7] slurm:1 > 192.0.2.2"));
  EXPECT_EQ(sum(Metric::qp_failures), 3);
}

TEST_F(Qps, AFatalEventNamesItsOwnJobAndCountsOnceWithOrWithoutACounter) {
  connect(2, 10, "slurm:1", kPeer, 7);
  connect(2, 11, "slurm:2", kOtherPeer, 8);
  const auto fatal = [&](double second, std::uint32_t qp) {
    Event event = from_kprobe(second, QpEvent{AsyncEvent::qp_fatal, qp});
    event.device = "hca";
    feed(event);
  };
  fatal(9, 11);
  rise(10, 1);
  dump(10.01, {11});
  pass(11);
  fatal(20, 10);
  pass(26);
  const auto errors = of_kind(FindingKind::qp_error);
  ASSERT_EQ(errors.size(), 2);
  EXPECT_EQ(errors[0].fact.owner.workload.text() + errors[0].destination.text(), "slurm:2192.0.2.3");
  EXPECT_EQ(errors[1].fact.owner.workload.text() + errors[1].destination.text(), "slurm:1192.0.2.2");
  EXPECT_THAT(blamed(), ElementsAre("1 retry_exceeded app[8] slurm:2 > 192.0.2.3"));
  EXPECT_EQ(sum(Metric::qp_failures, {"hca", "retry_exceeded"}), 1);
  EXPECT_EQ(sum(Metric::qp_failures, {"hca", "other"}), 1);
}

TEST_F(Qps, AfterAGapTheInventoryMendsTheGaugeAndInventsNoFailure) {
  for (const std::uint32_t qp : {10, 11, 12}) connect(2, qp, "slurm:1");
  feed(loss_event(seconds(5), Source::tracefs, 3, "full"));  // 10 was closed, 11 destroyed, 13 and 14 connected
  for (const std::uint32_t qp : {12, 13, 14}) listed(6.05, qp, QpState::rts);
  destroy(6.06, 14);
  connect(6.07, 15, "slurm:1");
  dump(6, {10}, QpDump::all);
  pass(7);
  EXPECT_EQ(gauge(), std::pair(3.0, 1.0));
  EXPECT_EQ(sum(Metric::qp_failures), 0);
  EXPECT_THAT(blamed(), IsEmpty());
}

TEST_F(Qps, ADeviceThatHangsStillHasItsFailuresCountedAndShowsNoGauge) {
  connect(2, 10, "slurm:1");
  rise(10, 1);
  asked(25, QpWatch{kIndex, 0, "hangs"});
  pass(26);
  EXPECT_THAT(reason(), AllOf(HasSubstr("could not be read"), HasSubstr("slurm:1")));
  EXPECT_TRUE(analyzer.snapshot().metrics.family(Metric::qps).empty());
  asked(40, QpWatch{kIndex, kSeesAll});
  dump(40, {10});
  pass(41);
  EXPECT_EQ(sum(Metric::qp_failures), 1);
  EXPECT_EQ(gauge(), std::pair(0.0, 1.0));
}

TEST_F(Qps, AConnectionIsLostOnceThoughItsProcessIsGoneBeforeTheDump) {
  request_in_kernel(*this, 2, 1);
  feed(from_kernel(2, 1, MessageSent{Message::req, 10}));
  connect(2, 10, "slurm:1");
  feed(from_kernel(2, 1, MessageSent{Message::rtu}));
  feed(from_kernel(9, 1, DisconnectCalled{}));
  feed(from_kernel(9, 1, IdDestroyed{}));
  destroy(9, 10);
  rise(10, 1);
  dump(10.01, {});
  pass(11);
  EXPECT_THAT(blamed(), ElementsAre("1 retry_exceeded app[7] slurm:1 > 192.0.2.2:1"));
  EXPECT_EQ(sum(Metric::connections_lost), 1);
}

class FewQps : public Qps {
 protected:
  FewQps() : Qps({.max_qps = 2}) {}
};

TEST_F(FewQps, AFullTableSaysSo) {
  EXPECT_EQ(sum(Metric::coverage, {"qps"}), 2);
  for (const std::uint32_t qp : {10, 11, 12}) connect(2, qp, "slurm:1");
  EXPECT_EQ(sum(Metric::anomalies, {"qp_untracked"}), 1);
  destroy(3, 10);
  EXPECT_EQ(sum(Metric::coverage, {"qps"}), 1);
}

TEST(QpPairs, EqualNumbersAloneJoinNothing) {
  std::deque<Fact> facts;
  const auto add = [&](FactKind kind, const char* host, const char* source, const char* peer, const char* job) {
    Fact& fact = facts.emplace_back(fact_about(kind, {source, peer, "hca", 0, {.pid = 1, .workload = job}}, kSecond));
    fact.host = host;
    fact.qps = std::make_shared<QpList>(QpList{{{fact.owner, {{fact.peer, 17, 17}}}}, true});
    if (kind == FactKind::retries_exceeded) fact.detail = QpFailure::retry_exceeded;
  };
  const auto other_hosts = [&] {
    std::vector<const Fact*> all;
    all.reserve(facts.size());
    for (const Fact& fact : facts) all.push_back(&fact);
    std::vector<std::string> hosts;
    for (const JoinedQps& pair : failed_qp_pairs(Placed(all), {})) hosts.push_back(pair.other.host);
    return hosts;
  };
  add(FactKind::connected_with, "c", "10.0.0.3", "10.0.0.4", "slurm:1");
  add(FactKind::retries_exceeded, "a", "10.0.0.1", "10.0.0.2", "slurm:1");
  EXPECT_THAT(other_hosts(), IsEmpty());
  add(FactKind::connected_with, "b", "10.0.0.2", "10.0.0.1", "slurm:1");
  EXPECT_THAT(other_hosts(), ElementsAre("b"));

  facts.clear();
  add(FactKind::has_qps, "c", "", "", "slurm:2");
  add(FactKind::has_qps, "b", "", "", "slurm:1");
  add(FactKind::retries_exceeded, "a", "", "", "slurm:1");
  EXPECT_THAT(other_hosts(), ElementsAre("b"));
  add(FactKind::has_qps, "d", "", "", "slurm:1");
  EXPECT_THAT(other_hosts(), IsEmpty());
}

TEST_F(Qps, OnlyDataToThatPeerEndsItsExceededRetries) {
  connect(1, 5, "slurm:1");
  rise(3, 1);
  dump(3.1, {5});
  connect(5, 6, "slurm:2");
  connect(5, 7, "slurm:2", kOtherPeer);
  asked(10, TrafficSeen{kIndex});
  asked(11, TrafficSeen{kIndex, 7});
  pass(15);
  ASSERT_EQ(opened.size(), 1U);
  EXPECT_THAT(ended, IsEmpty());
  asked(16, TrafficSeen{kIndex, 6});
  pass(20);
  ASSERT_EQ(ended.size(), 1U);
  EXPECT_EQ(std::tuple(ended[0].cause, ended[0].state, ended[0].end),
            std::tuple(FaultCause::retry_exceeded, FaultState::over, seconds(16)));
}

TEST_F(Qps, AMoveThatTimesOutAndThenSucceedsIsNoFailure) {
  const auto times_out = [&](double second, std::uint32_t qp) {
    Event move = from_kprobe(second, QpMoved{kIndex, qp, 99, QpState::init, QpState::rtr, ETIMEDOUT});
    move.destination = kPeer;
    feed(move);
  };
  times_out(2, 5);
  connect(2.2, 5, "slurm:1");
  pass(20);
  EXPECT_EQ(sum(Metric::qp_failures) + sum(Metric::faults), 0);
  times_out(21, 6);
  pass(24);
  EXPECT_EQ(sum(Metric::qp_failures, {"hca", "setup"}), 1);
}

TEST_F(Qps, AckTimeoutsMakeADeadPeerASuspicionAndCountAsOther) {
  connect(1, 5, "slurm:1");
  rise(3, 1, QpFailure::ack_timeouts);
  dump(3.1, {5});
  pass(10);
  EXPECT_EQ(sum(Metric::qp_failures, {"hca", "other"}), 1);
  ASSERT_EQ(opened.size(), 1U);
  EXPECT_EQ(std::tuple(opened[0].cause, opened[0].certainty, opened[0].peer),
            std::tuple(FaultCause::retry_exceeded, Certainty::suspected, kPeer));
}

TEST_F(Qps, ADevxQpOutlivesAnInventoryThatCannotListItAndIsNamedWhenItEnds) {
  Event move = from_kprobe(1, QpMoved{kIndex, 5, 99, QpState::rtr, QpState::rts, 0, QpSetup::in("4096 3 v2 devx")});
  move.destination = kPeer;
  feed(move);
  dump(2, {}, QpDump::all);
  pass(3);
  EXPECT_EQ(sum(Metric::qps), 1);
  destroy(4, 5);
  rise(5, 1);
  dump(5.1, {});
  pass(10);
  EXPECT_EQ(of_kind(FindingKind::qp_failed).at(0).destination.text(), kPeer);
}

TEST_F(Qps, AHostWithQpsSaysWhenItCannotSeeThem) {
  feed(about_device(2, DeviceListed{kIndex, true}));
  EXPECT_EQ(sum(Metric::qps_unseen), 0);
  up(Source::kprobe, ability::kSomeRefused, seconds(3));
  EXPECT_EQ(sum(Metric::qps_unseen), 1);
  EXPECT_EQ(sum(Metric::coverage, {"kernel_signals"}), 1);
}

}  // namespace
}  // namespace cmwatch
