#include <gtest/gtest.h>

#include "agent/sources/netlink/schedules.h"

namespace cmwatch {
namespace {

bool awaits_after(PortSchedule& schedule, const Payload& payload, const std::string& device = "hca") {
  schedule.notice({.device = device, .payload = payload});
  return schedule.awaits_qp1();
}

PortListed up_with(Qp1 qp1) { return {.port = 1, .up = true, .qp1 = qp1}; }

TEST(PortSchedule, AsksForAFailedQp1UntilThatOneIsReady) {
  PortSchedule schedule;
  EXPECT_TRUE(awaits_after(schedule, up_with(Qp1::failed)));
  EXPECT_TRUE(awaits_after(schedule, up_with(Qp1::unknown)));
  EXPECT_TRUE(awaits_after(schedule, up_with(Qp1::ready), "other"));
  EXPECT_FALSE(awaits_after(schedule, PortListed{.port = 1, .up = false, .qp1 = Qp1::failed}));
  EXPECT_TRUE(awaits_after(schedule, up_with(Qp1::unknown)));
  EXPECT_FALSE(awaits_after(schedule, up_with(Qp1::ready)));
}

TEST(PortSchedule, AsksForAMissingQp1OnlyIfTheKernelSaidThatItFailed) {
  PortSchedule schedule;
  EXPECT_FALSE(awaits_after(schedule, up_with(Qp1::unknown)));  // iWARP and EFA have none
  awaits_after(schedule, LoggedSign{.sign = Sign::qp1_failed});
  EXPECT_TRUE(awaits_after(schedule, up_with(Qp1::unknown)));
  EXPECT_FALSE(awaits_after(schedule, DeviceRemoved{}));
}

}  // namespace
}  // namespace cmwatch
