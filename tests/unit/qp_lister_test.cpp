// Which questions the agent puts about QPs, on kernels with the fix for CVE-2026-92512 and without.
#include <gmock/gmock.h>

#include "tests/unit/written_device.h"

namespace cmwatch {
namespace {

using testing::HasSubstr;

constexpr std::string_view kKnownDriver = "retry_exceeded_err send_err";

bool knows_all(const WrittenDevice& device) { return (device.watch.sight & QpWatch::kListed) != 0; }

void start(WrittenDevice& device, std::int64_t abilities = ability::kQps) {
  device.watcher.kprobes_changed(abilities);
  device.look();
}

TEST(QpLister, ADeviceThatNobodyUsesIsNotDumped) {
  WrittenDevice device(kKnownDriver);
  start(device);
  EXPECT_EQ(device.dumps, 0);
  EXPECT_TRUE(knows_all(device));
}

TEST(Usage, TheDriversOwnQpsAndAnOpenContextOrAListenerAreNoUse) {
  EXPECT_FALSE((rdma_netlink::Usage{.qps = 5, .users = 1}).has_users_qps(1));
  EXPECT_TRUE((rdma_netlink::Usage{.qps = 6, .users = 1, .memory_regions = 1}).has_users_qps(1));
}

TEST(QpLister, AFailureIsLookedForByNumberOnEveryKernel) {
  for (const bool has_fix : {true, false}) {
    WrittenDevice device(kKnownDriver);
    device.kernel_has_fix = has_fix;
    device.add_qps(5, IBV_QPS_RTS, false);
    start(device);
    device.listed[2].state = IBV_QPS_ERR;
    device.look({{"retry_exceeded_err", 1}});
    ASSERT_EQ(device.yielded<QpListed>().size(), 1U);
    EXPECT_EQ(device.yielded<QpListed>()[0].qp, 4U);
    EXPECT_EQ(device.dumps, 1);
    EXPECT_EQ(device.watch.limit.text().find("CVE"), std::string::npos);
  }
}

TEST(QpLister, WithoutTheFixTheOneDumpWaitsForAQuietDeviceAndAGapGetsNone) {
  WrittenDevice device(kKnownDriver);
  device.kernel_has_fix = device.quiet = false;
  device.add_qps(5, IBV_QPS_RTS, false);
  start(device);
  EXPECT_EQ(device.dumps, 0);
  EXPECT_FALSE(knows_all(device));
  device.quiet = true;
  device.look();
  EXPECT_TRUE(knows_all(device));

  start(device);
  EXPECT_EQ(device.yielded<QpListed>().size(), 5U) << "what is known is checked";
  EXPECT_FALSE(knows_all(device));
  EXPECT_THAT(device.watch.limit, HasSubstr("CVE-2026-92512"));
  device.listed.clear();
  device.look();
  EXPECT_TRUE(knows_all(device)) << "no QP is left that could be unknown";
  EXPECT_EQ(device.dumps, 1);
}

TEST(QpLister, WithoutTheFixNeitherAnUnreadDriverNorAHostWithoutKprobesIsAsked) {
  WrittenDevice unread("tx_bytes");
  unread.kernel_has_fix = unread.quiet = false;
  unread.add_qps(5, IBV_QPS_RTS);
  start(unread, ability::kQps | ability::kQpsWithoutBtf);
  WrittenDevice blind(kKnownDriver);
  blind.kernel_has_fix = false;
  blind.add_qps(5, IBV_QPS_ERR, false);
  start(blind, 0);
  EXPECT_EQ(blind.look({{"retry_exceeded_err", 1}}).size(), 1U);
  for (WrittenDevice* device : {&unread, &blind}) {
    EXPECT_EQ(device->queries[Query::qp], 0U);
    EXPECT_THAT(device->watch.limit, HasSubstr("CVE-2026-92512"));
  }
}

TEST(QpLister, ADumpThatBreaksOffIsNotTakenForTheWhole) {
  WrittenDevice device(kKnownDriver);
  device.add_qps(600, IBV_QPS_RTS, false);
  device.dump_breaks_off = true;
  start(device);
  for (int i = 0; i < 5; ++i) device.look();
  EXPECT_FALSE(knows_all(device));
  EXPECT_THAT(device.watch.limit, HasSubstr("changed too fast"));
  EXPECT_EQ(device.dumps, 3);
}

TEST(QpLister, AnInventoryUnderChurnIsTakenAgainButNotForEver) {
  WrittenDevice device(kKnownDriver);
  device.add_qps(600, IBV_QPS_RTS, false);
  device.destroyed_during_dump = 1;
  start(device);
  EXPECT_FALSE(knows_all(device));
  for (int i = 0; i < 5; ++i) device.look();
  EXPECT_TRUE(knows_all(device));
  EXPECT_EQ(device.dumps, 3);
}

TEST(QpLister, WhatIsReadWithoutBtfIsBelievedOnlyUntilNetlinkContradictsIt) {
  for (const bool agrees : {true, false}) {
    WrittenDevice device(kKnownDriver);
    start(device, ability::kQps | ability::kQpsWithoutBtf);
    device.add_qps(3, IBV_QPS_RTS);
    if (!agrees) device.followed = {{700, 9}, {701, 9}, {2, 77}};
    for (int i = 0; i < 4; ++i) device.look();
    EXPECT_EQ((device.watch.sight & QpWatch::kMisread) == 0, agrees);
    EXPECT_EQ(device.queries[Query::qp], 3U);
  }
}

}  // namespace
}  // namespace cmwatch
