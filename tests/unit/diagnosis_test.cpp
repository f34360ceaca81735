// Whose fault it is. Each story also says what must not be said.
#include <gmock/gmock.h>

#include "agent/report/report_builder.h"
#include "exporters/fault_log.h"
#include "tests/unit/stories.h"

namespace cmwatch {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr std::uint32_t kHca = 3;  // its netlink index
constexpr std::int64_t kSends = ability::kSendPosts | ability::kSendCompletions;
constexpr std::int64_t kDestroys = ability::kDestroyEntry | ability::kDestroyReturn | ability::kTimeouts;

Event post(double second, std::uint64_t id, Message message, bool retry = false) {
  return {
      .time = seconds(second), .origin = Origin::tracefs, .tid = 7, .payload = MadPosted{id, kHca, 1, message, retry}};
}

Event completion(double second, std::uint64_t id, bool retry = false, WcStatus status = WcStatus::success) {
  return {.time = seconds(second), .origin = Origin::tracefs, .payload = MadCompleted{id, kHca, 1, status, retry}};
}

Event link(double second, AsyncEvent change) {
  return {.time = seconds(second), .origin = Origin::kprobe, .device = "hca", .payload = PortEvent{change, 1}};
}

class Verdict : public testing::Test, protected RecordedAnalysis {
 protected:
  Verdict() {
    up(Source::tracefs, kSends);
    up(Source::kprobe, kDestroys | ability::kPortEvents);
    feed(about_device(0, DeviceSeen{}));
    feed(about_device(0, DeviceListed{kHca}));
    feed(about_device(0, PortListed{.port = 1, .up = true}));
    feed(about_device(0, PortKnown{.port = 1, .is_needed = true}));
  }

  void request_is_posted(double second, std::uint64_t id, const std::string& peer = kPeer) {
    request_in_kernel(*this, second, id, peer);
    feed(post(second, id, Message::req));
  }
  void request_leaves(double second, std::uint64_t id, const std::string& peer = kPeer) {
    request_is_posted(second, id, peer);
    feed(completion(second, id));
  }
  void retry_leaves(double second, std::uint64_t id, Message message = Message::req) {
    feed(post(second, id, message, true));
    feed(completion(second, id, true));
  }
  void is_rejected(double second, std::uint64_t id, RejectReason reason) {
    request_leaves(second, id);
    feed(from_kernel(second, id, CmEventRaised{CmEvent::rejected, number(reason)}));
  }
  void gap(double second) { feed(loss_event(seconds(second), Source::tracefs, 0, "test")); }

  std::vector<std::string> lasting() const {
    std::vector<std::string> names;
    for (const Fault& fault : analyzer.snapshot().faults) names.emplace_back(name(fault.cause));
    return names;
  }
};

TEST_F(Verdict, APeerIsSilentAtItsFirstRetryUntilItAnswers) {
  request_leaves(1, 1);
  feed(tick(5));
  EXPECT_THAT(lasting(), IsEmpty());
  retry_leaves(5.8, 1);
  feed(tick(6.1));
  ASSERT_THAT(lasting(), ElementsAre("silent"));
  EXPECT_EQ(sum(Metric::peer_silent, {"hca", kPeer}), 1);
  EXPECT_THAT(opened.at(0).owners, testing::Contains(testing::Key("app[7]")));
  feed(from_kernel(9, 1, MessageSent{Message::rtu}));
  ASSERT_EQ(ended.size(), 1U);
  EXPECT_EQ(std::pair(ended[0].begin, ended[0].end), std::pair(seconds(1), std::optional(seconds(9))));
  EXPECT_EQ(sum(Metric::peer_silent), 0);
}

TEST_F(Verdict, WithCompletionsAloneAPeerIsSuspectedForAsLongAsTheKernelAsks) {
  up(Source::tracefs, ability::kSendCompletions);
  request_in_kernel(*this, 1, 1, kPeer);
  feed(completion(1, 1));
  feed(completion(5.8, 1, true));
  feed(tick(12));
  feed(tick(103));
  ASSERT_THAT(lasting(), ElementsAre("silent"));
  EXPECT_EQ(opened.at(0).certainty, Certainty::suspected);
}

TEST_F(Verdict, WithCompletionsAloneAClientThatGivesUpBeforeItsRetryCounts) {
  up(Source::tracefs, ability::kSendCompletions);
  request_in_kernel(*this, 1, 1, kPeer);
  feed(completion(1, 1));
  feed(from_kernel(4.1, 1, IdDestroyed{}));
  EXPECT_THAT(lasting(), ElementsAre("silent"));
}

TEST_F(Verdict, WithCompletionsAloneNoPeerIsBlamedWhileNothingCompletes) {
  up(Source::tracefs, ability::kSendCompletions);
  request_in_kernel(*this, 1, 1, kPeer);
  feed(completion(1, 1));
  feed(tick(12));
  EXPECT_EQ(of_kind(FindingKind::connect_stalled).size(), 1U);
  EXPECT_THAT(opened, IsEmpty());
}

TEST_F(Verdict, WithCompletionsAloneARequestThatNeverCompletesIsAStall) {
  up(Source::tracefs, ability::kSendCompletions);
  request_in_kernel(*this, 0.5, 9, kPeer);
  feed(completion(0.5, 9));
  request_in_kernel(*this, 1, 1, kPeer);
  feed(tick(10.7));
  ASSERT_THAT(lasting(), ElementsAre("sends_stuck"));
  EXPECT_EQ(opened.at(0).certainty, Certainty::suspected);
  feed(completion(13, 1));
  feed(tick(20));
  EXPECT_THAT(lasting(), IsEmpty());
}

TEST_F(Verdict, WithCompletionsAloneTheLastRequestThatLeftBeforeAStallBlamesNoPeer) {
  up(Source::tracefs, ability::kSendCompletions);
  request_in_kernel(*this, 1, 1, kPeer);
  feed(completion(1, 1));
  request_in_kernel(*this, 1.1, 2, kPeer);
  feed(from_kernel(7.8, 1, IdDestroyed{}));
  EXPECT_THAT(opened, IsEmpty());
  feed(from_kernel(7.9, 2, IdDestroyed{}));
  EXPECT_THAT(lasting(), ElementsAre("sends_stuck"));
  EXPECT_EQ(opened.size(), 1U);
}

TEST_F(Verdict, WithCompletionsAloneARequestThatWasNeverPostedHidesNoSilence) {
  up(Source::tracefs, ability::kSendCompletions);
  request_in_kernel(*this, 1, 1, kPeer);
  feed(completion(1, 1));
  request_in_kernel(*this, 1.1, 2, kPeer);
  feed(from_kernel(1.2, 2, IdDestroyed{}));
  feed(completion(5.8, 1, true));
  feed(tick(12));
  EXPECT_THAT(lasting(), ElementsAre("silent"));
  EXPECT_EQ(opened.size(), 1U);
}

TEST_F(Verdict, WithCompletionsAloneAGapIsNoStall) {
  up(Source::tracefs, ability::kSendCompletions);
  feed(completion(0.5, 9));
  request_in_kernel(*this, 1, 1, kPeer);
  gap(2);
  feed(from_kernel(5, 1, IdDestroyed{}));
  EXPECT_THAT(opened, IsEmpty());
}

TEST_F(Verdict, ARequestThatMeetsAClosingListenerIsNoFaultOfTheSetUp) {
  const auto kernel_refuses = [&](double second) {
    feed({.time = seconds(second),
          .origin = Origin::tracefs,
          .tid = 99,
          .payload = RejectSent{number(RejectReason::consumer_defined), CmState::req_rcvd}});
  };
  feed({.time = seconds(1), .origin = Origin::tracefs, .tid = 7, .source = "192.0.2.1:7471", .payload = IdDestroyed{}});
  kernel_refuses(1.001);
  EXPECT_EQ(of_kind(FindingKind::rejected).at(0).source.text(), "192.0.2.1:7471");
  EXPECT_THAT(opened, IsEmpty());
  feed({.time = seconds(1.1), .origin = Origin::tracefs, .tid = 8, .source = "192.0.2.1:80", .payload = IdDestroyed{}});
  kernel_refuses(1.101);
  EXPECT_EQ(of_kind(FindingKind::rejected).at(1).source.text(), "0.0.0.0:0") << "it may have met either";
  kernel_refuses(5);
  EXPECT_THAT(lasting(), ElementsAre("refused_by_kernel"));
}

TEST_F(Verdict, OneLostPacketIsNoFault) {
  request_leaves(1, 1);
  retry_leaves(5.8, 1);
  feed(from_kernel(5.801, 1, MessageSent{Message::rtu}));
  feed(tick(20));
  EXPECT_THAT(opened, IsEmpty());
}

TEST_F(Verdict, APeerThatAnswersOtherAttemptsIsSlowAndNotDown) {
  request_leaves(1, 1);
  connect_in_kernel(*this, 3, 2);
  retry_leaves(5.8, 1);
  feed(tick(12));
  EXPECT_EQ(of_kind(FindingKind::connect_stalled).size(), 1U);
  EXPECT_THAT(opened, IsEmpty());
  EXPECT_THAT(of_kind(FindingKind::peer_down), IsEmpty());
}

TEST_F(Verdict, OneDeadPeerIsNotAllPeersFailing) {
  const auto goes_unanswered = [&](double second, std::uint64_t id, const std::string& peer) {
    request_leaves(second, id, peer);
    retry_leaves(second + 5, id);
    feed(tick(second + 6));
  };
  for (const int id : {1, 2, 3, 4}) goes_unanswered(id * 6, id, "192.0.2.9");
  ASSERT_EQ(of_kind(FindingKind::peer_down).size(), 1U);
  EXPECT_THAT(of_kind(FindingKind::peer_down)[0].what(), HasSubstr("192.0.2.9"));
  EXPECT_THAT(of_kind(FindingKind::all_peers_failing), IsEmpty());
  for (const int id : {5, 6, 7}) goes_unanswered(id * 6, id, "192.0.2.1" + std::to_string(id));
  EXPECT_EQ(of_kind(FindingKind::all_peers_failing).size(), 1U);
  EXPECT_EQ(sum(Metric::faults, {kAnyLabel, Blame::local_device}), 0);
}

TEST(VerdictWithoutSends, SilenceIsOnlyASuspicion) {
  RecordedAnalysis run;
  for (const int id : {1, 2, 3, 4}) run.feed(from_app(80, id, never_answered()));
  ASSERT_EQ(run.opened.size(), 1U);
  EXPECT_EQ(run.opened[0].certainty, Certainty::suspected);
  EXPECT_THAT(run.of_kind(FindingKind::peer_down), IsEmpty());
}

TEST_F(Verdict, StuckSendsOwnTheHangAndSpareThePeer) {
  request_is_posted(1, 1);
  feed(tick(2.9));
  EXPECT_THAT(lasting(), IsEmpty());
  feed(tick(3.1));
  EXPECT_EQ(sum(Metric::sends_stuck, {"hca", "1"}), 1);
  feed(tick(12));
  feed(from_kernel(13, 1, IdDestroyed{}));
  feed(from_kprobe(13, CmDestroyEntered{}));
  feed(tick(24));
  feed(completion(25, 1));
  feed(from_kprobe(25, CmDestroyReturned{}));
  feed(tick(29));
  ASSERT_EQ(opened.size(), 1U);
  ASSERT_EQ(ended.size(), 1U);
  EXPECT_EQ(ended[0].cause, FaultCause::sends_stuck);
  EXPECT_EQ(ended[0].effects.at(FindingKind::destroy_timeout), 1U);
  for (const Finding& finding : findings) EXPECT_THAT(finding.next_check, testing::Not(HasSubstr("peer is up")));
}

TEST_F(Verdict, AGapNeitherInventsAStallNorEndsOne) {
  request_is_posted(1, 1);
  gap(1.5);
  feed(tick(9));
  EXPECT_THAT(lasting(), IsEmpty());
  request_is_posted(10, 2);
  feed(tick(13));
  gap(14);
  request_is_posted(15, 3);
  feed(tick(100));
  EXPECT_THAT(lasting(), ElementsAre("sends_stuck"));
  EXPECT_EQ(opened.size(), 1U);
}

TEST_F(Verdict, ALinkThatIsDownExplainsSilenceUntilItHasBeenTriedAgain) {
  request_leaves(1, 1);
  feed(link(2, AsyncEvent::port_err));
  EXPECT_EQ(sum(Metric::port_up), 0);
  retry_leaves(5.8, 1);  // some drivers complete a send without a carrier
  feed(link(7, AsyncEvent::port_active));
  retry_leaves(10.6, 1);
  feed(tick(14));
  ASSERT_EQ(opened.size(), 1U);
  EXPECT_EQ(std::pair(ended.at(0).cause, ended.at(0).end), std::pair(FaultCause::port_down, std::optional(seconds(7))));
}

TEST_F(Verdict, ALinkThatGoesDownNamesItsUsersAtOnce) {
  request_leaves(1, 1);
  feed(link(2, AsyncEvent::port_err));
  EXPECT_THAT(opened.at(0).owners,
              ElementsAre(testing::Pair(analyzer.snapshot().pending.at(0).subject.owner.text(), 0)));
}

TEST_F(Verdict, ALinkThatGoesDownDoesNotExplainWhatFailedBefore) {
  request_leaves(1, 1);
  retry_leaves(5.8, 1);
  feed(tick(6.1));
  feed(link(9, AsyncEvent::port_err));
  EXPECT_THAT(lasting(), ElementsAre("port_down", "silent"));
}

TEST_F(Verdict, ALinkThatIsDownExplainsANeighbourThatIsGone) {
  request_leaves(1, 1);
  feed(from_kernel(1, 1, CmEventRaised{CmEvent::established}));
  feed(link(2, AsyncEvent::port_err));
  feed(from_kernel(6, 1, CmEventRaised{CmEvent::unreachable, -ETIMEDOUT}));
  EXPECT_THAT(of_kind(FindingKind::neighbour_changed).at(0).reason, HasSubstr("port_down"));
  EXPECT_THAT(of_kind(FindingKind::neighbour_changed).at(0).next_check, testing::Not(HasSubstr("failover")));
}

TEST_F(Verdict, ALinkThatIsBackIsNotDownThoughItsQp1StaysInError) {
  feed(link(2, AsyncEvent::port_err));
  feed(link(7, AsyncEvent::port_active));
  feed(about_device(7.5, PortListed{.port = 1, .up = true, .qp1 = Qp1::failed}));
  feed(tick(500));
  EXPECT_THAT(lasting(), ElementsAre("qp1_error"));
  feed(about_device(501, DeviceRemoved{}));
  feed(tick(505));
  EXPECT_EQ(std::pair(opened.size(), ended.size()), std::pair(std::size_t{2}, std::size_t{2}));
}

TEST_F(Verdict, AQp1ThatWasNeverMadeIsNotOverUntilASendWorks) {
  feed({.time = seconds(2), .origin = Origin::kmsg, .device = "hca", .payload = LoggedSign{.sign = Sign::qp1_failed}});
  feed(about_device(3, PortListed{.port = 1, .up = true, .qp1 = Qp1::unknown}));
  feed(tick(500));
  EXPECT_THAT(lasting(), ElementsAre("qp1_error"));
  EXPECT_THAT(ended, IsEmpty());
  feed(completion(501, 1));
  feed(tick(505));
  EXPECT_THAT(lasting(), IsEmpty());
}

TEST_F(Verdict, APortThatWasNeverUpIsNoFaultUnlessItsCountersShowUse) {
  feed(about_device(1, PortListed{.port = 2, .up = false}));
  EXPECT_THAT(lasting(), IsEmpty());
  feed(about_device(2, CmCounter{3, CounterGroup::cm_rx_msgs, Message::req, 5}));
  feed(about_device(2, PortListed{.port = 3, .up = false}));
  EXPECT_THAT(lasting(), ElementsAre("port_down"));
}

TEST_F(Verdict, RejectsThatGoOnAreThePeersApplication) {
  for (const int id : {1, 2}) is_rejected(id, id, RejectReason::invalid_service_id);
  feed(tick(4.5));
  EXPECT_THAT(lasting(), ElementsAre("no_listener"));
  connect_in_kernel(*this, 6, 3);
  EXPECT_EQ(ended.at(0).effects.at(FindingKind::rejected), 2U);
}

TEST_F(Verdict, ARaceThatRejectsSettleIsNoFault) {
  for (const int id : {1, 2, 3}) is_rejected(1, id, RejectReason::consumer_defined);
  connect_in_kernel(*this, 1.1, 4);
  for (const int id : {5, 6}) is_rejected(1.2, id, RejectReason::consumer_defined);
  feed(tick(60));
  EXPECT_THAT(opened, IsEmpty());
}

TEST_F(Verdict, ConnectionsGivenUpBeforeTheSilenceWereLost) {
  for (const int id : {1, 2}) connect_in_kernel(*this, 1, id);
  for (const int id : {1, 2}) feed(from_kernel(50, id, DisconnectCalled{}));
  feed(from_kernel(50, 1, IdDestroyed{}));
  EXPECT_EQ(sum(Metric::connections_lost), 0);  // so far, a clean unmount
  request_leaves(60, 3);
  retry_leaves(65, 3);
  feed(tick(66));
  feed(from_kernel(70, 2, IdDestroyed{}));
  EXPECT_EQ(sum(Metric::connections_lost, {"hca", kPeer}), 2);
  EXPECT_THAT(lasting(), ElementsAre("silent"));
}

TEST_F(Verdict, AnAddressErrorNamesItsCallerAndItsSide) {
  const auto resolve = [&](double second, std::uint64_t id, const char* peer, const Payload& ending) {
    Event began = from_kernel(second, id, ResolveBegan{}, peer);
    Event last = from_kernel(second + 2, id, ending, peer);
    began.source = last.source = "0.0.0.0:" + std::to_string(id);
    last.id = last.pid = 0;
    last.process = {};
    feed(began);
    feed(last);
    return of_kind(FindingKind::addr_error).back();
  };
  EXPECT_EQ(resolve(1, 1, "192.0.2.77", CmEventRaised{CmEvent::addr_error, -ETIMEDOUT}).fact.owner.text(), "app[7]");
  EXPECT_THAT(lasting(), ElementsAre("no_neighbour"));
  EXPECT_THAT(resolve(4, 2, "192.0.2.77", IdDestroyed{}).reason, HasSubstr("destroyed while"));
  EXPECT_THAT(lasting(), ElementsAre("no_neighbour"));
  resolve(7, 3, "198.51.100.1", CmEventRaised{CmEvent::addr_error, -ENODEV});
  EXPECT_THAT(lasting(), ElementsAre("no_rdma_route", "no_neighbour"));
}

TEST_F(Verdict, OurClockAgreesWithAKernelWhosePeriodIsTenSeconds) {
  feed(from_kprobe(0, CmDestroyEntered{}));
  for (int call = 1; call <= 50; ++call) {
    feed(tick(call * 10.24 - 0.01));
    ASSERT_EQ(sum(Metric::destroy_timeouts), call - 1);
    feed(from_kprobe(call * 10.24, CmDestroyTimedOut{.object = 9}));
  }
  EXPECT_EQ(sum(Metric::destroy_timeouts), 50);
}

TEST_F(Verdict, ADestroyThatReturnsAfterTwentySecondsCountsTwice) {
  feed(from_kprobe(0, CmDestroyEntered{}));
  feed(tick(11));
  feed(from_kprobe(20.1, CmDestroyReturned{}));
  EXPECT_EQ(sum(Metric::destroy_timeouts), 2);
}

TEST_F(Verdict, AStuckDestroyKeepsItsOwnerAcrossAGap) {
  for (const std::uint32_t thread : {7U, 8U}) {
    connect_in_kernel(*this, 1, thread);
    Event destroy = from_kernel(1, thread, IdDestroyed{});
    destroy.tid = thread;
    feed(destroy);
    feed(from_kprobe(1, CmDestroyEntered{}, thread));
  }
  feed(tick(12));
  gap(13);
  feed(from_kprobe(14, CmDestroyWaits{}, 7));
  feed(from_kprobe(14, CmDestroysListed{}));
  for (int second = 15; second < 200; ++second) feed(tick(second));
  const auto stuck = analyzer.snapshot().stuck;
  ASSERT_EQ(stuck.size(), 1U);
  EXPECT_EQ(std::pair(stuck[0].subject.owner.text(), stuck[0].timeouts),
            std::pair(std::string("app[7]"), std::uint64_t{19}));
  EXPECT_EQ(sum(Metric::incidents), 1);
}

TEST_F(Verdict, AStuckDestroyKeepsItsOwnerWhenANewProbeGivesItsIdAnotherName) {
  const auto probe = [&](double second, bool up) {
    feed(coverage_event(seconds(second), Source::kprobe, up, up ? ability::kTimeouts | ability::kDestroyReturn : 0));
  };
  connect_in_kernel(*this, 1, 7);
  Event destroy = from_kernel(1, 7, IdDestroyed{});
  destroy.tid = 7;
  feed(destroy);
  feed(from_kprobe(1, CmDestroyEntered{}));
  feed(from_kprobe(11.1, CmDestroyTimedOut{.object = 0xa}));
  probe(12, false);
  probe(14, true);
  feed(from_kprobe(15, CmDestroyWaits{}));
  feed(from_kprobe(15, CmDestroysListed{}));
  feed(from_kprobe(21.2, CmDestroyTimedOut{.object = 0xb}));
  const auto stuck = analyzer.snapshot().stuck;
  ASSERT_EQ(stuck.size(), 1U);
  EXPECT_EQ(std::pair(stuck[0].subject.owner.text(), stuck[0].timeouts),
            std::pair(std::string("app[7]"), std::uint64_t{2}));
  // Within one run of the probe, another name is another id.
  feed(from_kprobe(40, CmDestroyTimedOut{.object = 0xc}));
  EXPECT_EQ(analyzer.snapshot().stuck.at(0).timeouts, 1U);
}

TEST_F(Verdict, ADeviceThatMovesToAPodIsNotRemoved) {
  Event removal = about_device(1, DeviceRemoved{});
  removal.tid = 7;
  feed(from_kprobe(1, DeviceMoving{}));
  feed(removal);
  EXPECT_EQ(sum(Metric::device_removals), 0);
  feed(removal);
  EXPECT_EQ(sum(Metric::device_removals), 1);
}

TEST_F(Verdict, TheProbersFailuresAreItsOwn) {
  Event began = from_kernel(1, 1, MessageSent{Message::req});
  began.process = "cmwatch-prober";
  feed(began);
  feed(from_kernel(80, 1, CmEventRaised{CmEvent::unreachable, -ETIMEDOUT}));
  EXPECT_EQ(sum(Metric::connects) + sum(Metric::faults), 0);
}

// A client at 192.0.2.1 whose request is retried, and a server at 192.0.2.2.
Report both_ends(bool requests_arrive) {
  constexpr double kToday = 1.8e9;
  ReportBuilder builder({});
  const auto at_server = [&](double second, Payload what, const char* client_port = "192.0.2.1:1") {
    Event event = from_kernel(kToday + second, 5, what);
    event.source = "192.0.2.2:1";
    event.destination = client_port;
    builder.consume("server", event);
  };
  const auto leaves_twice = [&](const char* host, Message message) {
    for (const bool retry : {false, true}) {
      builder.consume(host, post(kToday + (retry ? 15 : 10), 1, message, retry));
      builder.consume(host, completion(kToday + (retry ? 15 : 10), 1, retry));
    }
  };
  for (const char* host : {"client", "server"}) builder.consume(host, coverage_event(1, Source::tracefs, true, kSends));
  at_server(1, MessageSent{Message::rep}, "192.0.2.3:1");
  builder.consume("client", from_kernel(kToday + 10, 1, MessageSent{Message::req}));
  leaves_twice("client", Message::req);
  if (requests_arrive) {
    at_server(10, CmEventRaised{CmEvent::connect_request});
    at_server(10, MessageSent{Message::rep});
    leaves_twice("server", Message::rep);
  }
  for (const char* host : {"client", "server"}) builder.consume(host, tick(kToday + 18));
  return builder.finish();
}

TEST(VerdictAcrossHosts, GivesTheDirectionOfALoss) {
  for (const bool requests_arrive : {true, false}) {
    const Report report = both_ends(requests_arrive);
    ASSERT_EQ(report.faults.size(), 1U);
    EXPECT_EQ(report.faults[0].blame(), Blame::path);
    EXPECT_THAT(report.faults[0].summary(),
                HasSubstr(requests_arrive ? "from server to client" : "from client to server"));
  }
}

TEST(FaultLog, AccountsForEachEffectOnce) {
  FaultLog log(10, 5 * kSecond);
  Fault fault{.id = 4, .cause = FaultCause::silent};
  ASSERT_EQ(log.lines_for(fault, 0, 0).size(), 1U);
  const auto folded_in = [](const LogEntry& entry) { return std::get<std::uint64_t>(entry.fields.at(1).second); };
  std::uint64_t accounted = 0;
  std::size_t lines = 0;
  for (int second = 0; second < 3600; second += 10) {
    accounted += log.folds({.kind = FindingKind::unreachable, .fact = {.fault = 4}}) ? 0 : 1;
    for (const LogEntry& summary : log.summaries(second * kSecond, 0)) {
      accounted += folded_in(summary);
      ++lines;
    }
  }
  fault.end = 3600 * kSecond;
  EXPECT_EQ(accounted + folded_in(log.lines_for(fault, *fault.end, 0).front()), 360U);
  EXPECT_LE(lines, 6U);
}

}  // namespace
}  // namespace cmwatch
