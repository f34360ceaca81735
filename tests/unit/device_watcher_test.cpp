// No adapter was at hand. The samples are written from the drivers' sources, in Linux 6.1 and 7.3.
#include <gmock/gmock.h>

#include "probes/common/files.h"
#include "tests/unit/file_tree.h"
#include "tests/unit/written_device.h"

namespace cmwatch {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Pair;

constexpr std::string_view kMlx5Old =
    "rx_write_requests rx_read_requests rx_atomic_requests out_of_buffer out_of_sequence duplicate_request "
    "rnr_nak_retry_err packet_seq_err implied_nak_seq_err local_ack_timeout_err resp_local_length_error resp_cqe_error "
    "req_cqe_error req_remote_invalid_request req_remote_access_errors resp_remote_access_errors resp_cqe_flush_error "
    "req_cqe_flush_error roce_adp_retrans";
const std::string kMlx5New = std::string(kMlx5Old) + " req_transport_retries_exceeded req_rnr_retries_exceeded";
constexpr std::string_view kBnxtOld =
    "active_qps rx_pkts tx_pkts recoverable_errors to_retransmits max_retry_exceeded rnr_naks_rcvd unrecoverable_err "
    "bad_resp_err local_qp_op_err local_protection_err mem_mgmt_op_err remote_invalid_req_err remote_access_err "
    "remote_op_err res_length_mismatch res_cmp_err";
constexpr std::string_view kBnxtNew =
    "rx_pkts tx_pkts recoverable_errors local_ack_timeout_err max_retry_exceeded rnr_nak_retry_err unrecoverable_err "
    "bad_resp_err local_qp_op_err local_protection_err mem_mgmt_op_err req_remote_invalid_request "
    "req_remote_access_errors remote_op_err resp_local_length_error res_cmp_err req_cqe_error resp_cqe_error";
constexpr std::string_view kIrdmaOld = "ip4InDiscards tcpRetransSegs cnpHandled ip4InPkts ip6InPkts iwInRdmaWrites";
constexpr std::string_view kIrdmaNew = "ip4InDiscards ip4InPkts ip6InPkts InRdmaWrites RetransSegs RTO";

TEST(Mlx5, TheFirstErrorCountsAndItsFlushesDoNot) {
  WrittenDevice device(kMlx5New);
  EXPECT_THAT(
      device.look({{"req_transport_retries_exceeded", 1}, {"req_cqe_error", 128}, {"req_cqe_flush_error", 127}}),
      ElementsAre(Pair(QpFailure::retry_exceeded, 1)));
  EXPECT_THAT(device.look({{"req_rnr_retries_exceeded", 2}, {"req_cqe_error", 3}, {"req_remote_access_errors", 1}}),
              ElementsAre(Pair(QpFailure::rnr_retry_exceeded, 2), Pair(QpFailure::other, 1)));
  EXPECT_EQ(device.watch.sight & QpWatch::kNoHiddenQps, 0);
  EXPECT_THAT(device.watch.limit, HasSubstr("DEVX"));
}

TEST(Mlx5, WhatFailedWhileTheAgentWasStoppedIsALossAndNoNewFailure) {
  WrittenDevice device(kMlx5New);
  device.look({{"req_transport_retries_exceeded", 1}, {"req_cqe_error", 1}});
  EXPECT_THAT(device.yielded<Loss>(), IsEmpty());
  device.values["req_transport_retries_exceeded"] += 2;
  device.values["req_cqe_error"] += 2;
  for (const std::size_t losses : {1U, 0U}) {
    device.events.clear();
    DeviceWatcher(3, device).look();
    ASSERT_EQ(device.yielded<Loss>().size(), losses);
    for (const Loss& loss : device.yielded<Loss>()) EXPECT_EQ(loss.events, 2);
    EXPECT_THAT(device.yielded<QpErrorsCounted>(), IsEmpty());
  }
}

TEST(Mlx5, AQpCarriesDataOnceItsPsnsKeepAdvancingWithoutTimeouts) {
  const auto proofs = [](std::vector<std::uint32_t> packets, const PortCounters& increases = {}) {
    WrittenDevice device(kMlx5New);
    device.add_qps(1, IBV_QPS_RTS);
    device.listed[0].send_psn = 0xffff00;
    device.watcher.await_data(2);
    std::vector<TrafficSeen> seen;
    packets.resize(40, packets.back());
    for (const std::uint32_t count : packets) {
      device.listed[0].send_psn = (device.listed[0].send_psn + count) % (1U << 24U);
      device.look(increases);
      std::ranges::copy(device.yielded<TrafficSeen>(), std::back_inserter(seen));
    }
    EXPECT_LE(device.queries[Query::qp], 31U) << "it is followed for a minute at most";
    return seen;
  };
  EXPECT_THAT(proofs({1000}), ElementsAre(TrafficSeen{3, 2}));
  EXPECT_THAT(proofs({2}), IsEmpty()) << "keepalives";
  EXPECT_THAT(proofs({0, 1000, 0}), IsEmpty()) << "one window, and no acknowledgement";
  EXPECT_THAT(proofs({1000}, {{"local_ack_timeout_err", 1}}), IsEmpty()) << "retries";
}

TEST(Mlx5, SendsThatFollowTheLastWriteAreNoQuietTime) {
  // Writes, and then a minute in which only the port counts anything.
  const auto quiet_time = [](std::optional<std::uint32_t> packets, std::uint32_t sends) {
    WrittenDevice device(kMlx5New);
    device.add_qps(1, IBV_QPS_RTS);
    device.sent = packets;
    device.look({{"rx_write_requests", 100'000}});
    for (int look = 0; look < 31; ++look) device.look();
    EXPECT_EQ(device.queries[Query::counters], 1U + 32U + 1U) << "the port is read once, when the writes stop";
    if (packets) device.sent = *packets + sends;
    const DeviceActivity activity = device.watcher.read_activity().value_or(DeviceActivity{});
    return activity.read - std::max(activity.busy, activity.port_busy);
  };
  EXPECT_EQ(quiet_time(7, 0), 60 * kSecond);
  EXPECT_EQ(quiet_time(7, 6), 60 * kSecond) << "keepalives";
  EXPECT_EQ(quiet_time(7, 100), 0);
  EXPECT_EQ(quiet_time(std::nullopt, 0), 0);
}

TEST(Mlx5, ClosingAndRetransmittingAreNoFailuresAndCostNoDump) {
  WrittenDevice device(kMlx5New);
  EXPECT_THAT(device.look({{"req_cqe_error", 500},
                           {"req_cqe_flush_error", 500},
                           {"resp_cqe_error", 900},
                           {"resp_cqe_flush_error", 900},
                           {"local_ack_timeout_err", 40},
                           {"rnr_nak_retry_err", 7}}),
              IsEmpty());
  // A reading between the two increments of one flush, in either order.
  device.after_next_reading = {{"req_cqe_flush_error", 1}};
  EXPECT_THAT(device.look({{"req_cqe_error", 1}}), IsEmpty());
  device.after_next_reading = {{"req_cqe_error", 1}};
  EXPECT_THAT(device.look({{"req_cqe_flush_error", 1}}), IsEmpty());
  EXPECT_THAT(device.look(), IsEmpty());
  EXPECT_EQ(device.dumps, 0);
}

TEST(Mlx5, WithoutItsRetryCountersOnlyAckTimeoutsHintAtADeadPeer) {
  WrittenDevice device(kMlx5Old);
  EXPECT_THAT(device.look({{"local_ack_timeout_err", 7}, {"req_cqe_error", 4}, {"req_cqe_flush_error", 3}}),
              ElementsAre(Pair(QpFailure::ack_timeouts, 1)));
  device.look();
  EXPECT_THAT(device.look({{"req_cqe_error", 1}}), ElementsAre(Pair(QpFailure::other, 1)));
  EXPECT_THAT(device.look({{"local_ack_timeout_err", 1}, {"req_cqe_error", 1}, {"req_remote_access_errors", 1}}),
              ElementsAre(Pair(QpFailure::other, 1)))
      << "the peer answered";
  EXPECT_EQ(device.watch.sight & QpWatch::kRetries, 0);
  EXPECT_THAT(device.watch.limit, HasSubstr("does not count exceeded retries"));
}

TEST(Mlx5, TheLastCountedTimeoutIsAWholeTryBeforeTheError) {
  const auto cause = [](std::uint8_t ack_timeout, int seconds) {
    WrittenDevice device(kMlx5Old);
    device.ack_timeout = ack_timeout;
    device.look({{"local_ack_timeout_err", 7}});
    for (int waited = 2; waited < seconds; waited += 2) device.look();
    return device.look({{"req_cqe_error", 1}}).begin()->first;
  };
  EXPECT_EQ(cause(0, 6), QpFailure::ack_timeouts) << "NCCL's default is 4.3 s";
  EXPECT_EQ(cause(23, 36), QpFailure::ack_timeouts) << "34 s";
  EXPECT_EQ(cause(20, 36), QpFailure::other);
}

TEST(Timeouts, AreLossOnlyIfTheyOutlastTheRetriesOfAPeerThatLives) {
  const auto first_loss = [](std::string_view names, const PortCounters& usual, const PortCounters& each_round = {}) {
    WrittenDevice device(names);
    device.ack_timeout = 20;
    for (int second = 2; second <= 200; second += 2) {
      device.look(second % 36 == 0 && !each_round.empty() ? each_round : usual);
      for (const LinkSampled& sample : device.yielded<LinkSampled>()) {
        if (sample.measure == LinkMeasure::ack_timeouts) return second;
      }
    }
    return 0;
  };
  const auto after_the_retries = testing::AllOf(testing::Gt(8 * 4.3), testing::Lt(80));
  EXPECT_THAT(first_loss(kMlx5New, {{"local_ack_timeout_err", 4}}), after_the_retries);
  EXPECT_EQ(first_loss(kMlx5New, {{"local_ack_timeout_err", 4}},
                       {{"req_transport_retries_exceeded", 1}, {"req_cqe_error", 1}}),
            0);
  constexpr std::string_view kRxe = "retry_exceeded_err completer_retry_err rcvd_pkts sent_pkts duplicate_request";
  EXPECT_THAT(first_loss(kRxe, {{"completer_retry_err", 4}, {"rcvd_pkts", 1}}), after_the_retries);
  EXPECT_EQ(first_loss(kRxe, {{"completer_retry_err", 4}}), 0) << "a black hole";
  EXPECT_EQ(first_loss(kRxe, {{"completer_retry_err", 4}, {"rcvd_pkts", 4}, {"duplicate_request", 4}}), 0)
      << "the peer behind a black hole repeats itself";
  EXPECT_EQ(first_loss(kRxe, {{"completer_retry_err", 6}, {"rcvd_pkts", 481}, {"sent_pkts", 1851}}), 0)
      << "as on a healthy Linux 6.1";
  EXPECT_THAT(first_loss(kRxe, {{"completer_retry_err", 5}, {"rcvd_pkts", 296}, {"duplicate_request", 147}}),
              after_the_retries)
      << "as in a ring with a throttled link";
}

TEST(Mlx5, InSwitchdevModeTheDevicesOwnCountersCountAndNoPortsDo) {
  std::string names;
  const std::string sample = read_file(CMWATCH_TEST_DATA "/hardware/switchdev-counters.txt").or_throw();
  for (std::string_view lines = sample; !lines.empty();) names.append(until_any(take_until(lines, '\n'), " ")) += " ";
  const FileTree sysfs;
  for (std::string_view own = kMlx5New; !own.empty();) sysfs.write(std::string(take_until(own, ' ')), "0\n");
  WrittenDevice device(names, 500, device_counters(sysfs.path()));
  EXPECT_THAT(device.look({{"vport_req_transport_retries_exceeded", 5}, {"vport_req_cqe_error", 5}}), IsEmpty());
  for (const char* counter : {"req_transport_retries_exceeded", "req_cqe_error"}) sysfs.write(counter, "2\n");
  device.own_counters = device_counters(sysfs.path());
  EXPECT_THAT(device.look(), ElementsAre(Pair(QpFailure::retry_exceeded, 2)));
  EXPECT_THAT(device_counters(sysfs.path() + "/absent"), IsEmpty());
}

TEST(Mlx5, ACounterThatWrapsOrIsResetInventsNothing) {
  WrittenDevice device(kMlx5New);
  const auto set = [&](std::uint64_t errors, std::uint64_t flushes, std::uint64_t retries) {
    device.values["req_cqe_error"] = errors;
    device.values["req_cqe_flush_error"] = flushes;
    device.values["req_transport_retries_exceeded"] = retries;
    return device.look();
  };
  set(0xffff'ffff, 0xffff'fff0, 15);
  EXPECT_THAT(set(4, 0xffff'fff5, 15), IsEmpty());
  EXPECT_THAT(set(24, 9, 15), IsEmpty());
  EXPECT_THAT(set(0, 0, 0), IsEmpty());
  EXPECT_THAT(set(1, 0, 1), ElementsAre(Pair(QpFailure::retry_exceeded, 1)));
}

TEST(Bnxt, BothSetsOfNamesCountAlike) {
  WrittenDevice old(kBnxtOld);
  WrittenDevice current(kBnxtNew);
  const auto expected = ElementsAre(Pair(QpFailure::retry_exceeded, 2), Pair(QpFailure::other, 1));
  EXPECT_THAT(old.look({{"max_retry_exceeded", 2}, {"to_retransmits", 14}, {"remote_access_err", 1}}), expected);
  EXPECT_THAT(current.look({{"max_retry_exceeded", 2},
                            {"local_ack_timeout_err", 14},
                            {"req_remote_access_errors", 1},
                            {"req_cqe_error", 1}}),
              expected);
  EXPECT_EQ(current.watch.limit, "");
}

TEST(Irdma, RetransmissionsAreWorthALookAndAreNoFailure) {
  for (const auto& [names, retransmitted] : {std::pair{kIrdmaOld, "tcpRetransSegs"}, {kIrdmaNew, "RetransSegs"}}) {
    WrittenDevice device(names);
    device.add_qps(1, IBV_QPS_RTS);
    EXPECT_THAT(device.look({{"ip4InPkts", 1000}}), IsEmpty());
    EXPECT_EQ(device.times_heard, 1);
    EXPECT_EQ(device.dumps, 0);
    EXPECT_THAT(device.look({{retransmitted, 3}}), testing::ElementsAre(testing::Pair(QpFailure::other, 0)));
    EXPECT_EQ(device.dumps, 1);
    EXPECT_EQ(device.watch.sight & QpWatch::kRetries, 0);
  }
}

TEST(Watcher, ADriverThatWeDoNotKnowIsAskedOnce) {
  WrittenDevice device("tx_bytes rx_bytes");
  device.look();
  EXPECT_EQ(device.queries[Query::counters], 1);
  EXPECT_EQ(device.watch.sight, 0);
  EXPECT_THAT(device.watch.limit, HasSubstr("no error counters"));
}

TEST(Watcher, ARiseListsOnlyTheQpsInErrorAndOneDuringTheDumpGetsAnother) {
  WrittenDevice device(kBnxtNew);
  device.add_qps(600, IBV_QPS_RTS);
  device.add_qps(2, IBV_QPS_ERR);
  device.after_next_reading = {{"max_retry_exceeded", 1}};
  EXPECT_THAT(device.look({{"max_retry_exceeded", 1}}), ElementsAre(Pair(QpFailure::retry_exceeded, 2)));
  EXPECT_EQ(device.yielded<QpListed>().size(), 2);
  EXPECT_EQ(device.queries[Query::qp], 603);
  device.look();
  device.look();
  EXPECT_EQ(device.dumps, 2);
}

TEST(Watcher, FailuresWithoutEndStayWithinTheBudget) {
  constexpr std::size_t kRate = 100;
  WrittenDevice device(kBnxtNew, kRate);
  device.add_qps(20'000, IBV_QPS_RTS);
  const Nanos began = device.clock;
  for (int i = 0; i < 10; ++i) device.look({{"max_retry_exceeded", 1}});
  EXPECT_EQ(device.queries[Query::qp], 200'010);
  const auto allowed = kRate * static_cast<std::size_t>((device.clock - began) / kSecond + 31);
  EXPECT_LE(device.queries[Query::qp] + device.queries[Query::counters], allowed);
  EXPECT_GT(device.delays[Delay::budget], 0);
}

TEST(Watcher, ASlowDeviceIsLeftAloneNineTenthsOfTheTime) {
  WrittenDevice device(kBnxtNew);
  device.reading_takes = kSecond;
  device.look();
  EXPECT_THAT(device.delays, ElementsAre(Pair(Delay::slow, 9 * kSecond)));
}

TEST(Watcher, AFailingDeviceIsDeclaredBlindAskedLessAndLessAndLosesNoCount) {
  WrittenDevice device(kBnxtNew);
  device.failing = true;
  std::vector<Nanos> waits;
  for (int i = 0; i < 7; ++i) {
    device.look();
    waits.push_back(std::exchange(device.delays[Delay::failing], 0) / kSecond);
  }
  EXPECT_THAT(waits, ElementsAre(2, 4, 8, 16, 32, 60, 60));
  EXPECT_EQ(device.watch.sight, 0);
  EXPECT_THAT(device.watch.limit, HasSubstr("Input/output error"));
  device.failing = false;
  EXPECT_THAT(device.look({{"max_retry_exceeded", 3}}), ElementsAre(Pair(QpFailure::retry_exceeded, 3)));
  EXPECT_EQ(device.watch.limit, "");
}

}  // namespace
}  // namespace cmwatch
