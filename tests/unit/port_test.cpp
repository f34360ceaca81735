// Which ports that go down are faults, on hosts with SR-IOV and switchdev.
#include <gmock/gmock.h>

#include "agent/sources/links/port_reader.h"
#include "tests/unit/file_tree.h"
#include "tests/unit/stories.h"

namespace cmwatch {
namespace {

using testing::IsEmpty;

class Ports : public testing::Test, protected RecordedAnalysis {
 protected:
  Ports() {
    for (const Source source : {Source::tracefs, Source::netlink}) up(source);
    up(Source::kprobe, ability::kPortEvents);
  }

  void add(const std::string& device, bool is_virtual = false) {
    feed(about_device(0, DeviceSeen{.is_virtual = is_virtual}, device));
    feed(about_device(0, PortListed{.port = 1, .up = true}, device));
  }
  void need(const std::string& device, double second = 0) {
    feed(about_device(second, PortKnown{.port = 1, .is_needed = true}, device));
  }
  void goes_down(double second, PortRole role, std::uint8_t port = 1, const std::string& device = "hca") {
    feed({.time = seconds(second),
          .origin = Origin::kprobe,
          .device = device,
          .payload = PortEvent{AsyncEvent::port_err, port}});
    feed(about_device(second + 0.5, PortListed{.port = port, .up = false, .role = role}, device));
    feed(tick(second + 10));
  }
};

TEST_F(Ports, AnIdleLinkThatLosesItsCarrierIsAFaultOnlyIfItIsNeeded) {
  add("management");
  add("hca");
  need("hca");
  goes_down(1, PortRole::link, 1, "management");
  EXPECT_THAT(opened, IsEmpty());
  goes_down(20, PortRole::link);
  ASSERT_EQ(opened.size(), 1U);
  EXPECT_EQ(opened[0].begin, seconds(20));
}

TEST_F(Ports, ADeviceThatMovesOutOfSightKeepsItsFault) {
  feed(about_device(1, DeviceAdded{}));
  feed(about_device(1, PortListed{.port = 1, .up = true, .qp1 = Qp1::failed}));
  feed({.time = seconds(2), .payload = Coverage{.source = Source::tracefs, .up = false}});
  feed(about_device(3, DeviceSeen{.present = false}));
  feed(tick(20));
  const std::vector<Fault> faults = analyzer.snapshot().faults;
  ASSERT_EQ(faults.size(), 1U);
  EXPECT_EQ(std::pair(faults[0].cause, faults[0].state), std::pair(FaultCause::qp1_error, FaultState::active));
}

TEST_F(Ports, ALinkFailsItsDeviceOnlyAfterTenSeconds) {
  add("hca");
  need("hca");
  feed(about_device(1, PortListed{.port = 1, .up = false}));
  feed(tick(10.5));
  EXPECT_EQ(sum(Metric::device_health), 1);
  feed(tick(11.5));
  EXPECT_EQ(sum(Metric::device_health), 2);
}

TEST_F(Ports, BriefOutagesCountTowardsFlappingWhichAnAcceptedRepairEnds) {
  add("hca");
  need("hca");
  const auto blink = [&](double second) {
    feed(about_device(second, PortListed{.port = 1, .up = false}));
    feed(about_device(second + 1, PortListed{.port = 1, .up = true}));
    feed(tick(second + 9));
  };
  for (const int second : {10, 20, 30}) blink(second);
  EXPECT_EQ(std::pair(sum(Metric::device_health), analyzer.snapshot().faults.at(0).cause),
            std::pair(2.0, FaultCause::flapping));
  feed(about_device(45, PortKnown{.port = 1, .is_needed = true, .is_accepted = true}));
  EXPECT_EQ(sum(Metric::device_health), 0);
  blink(50);
  EXPECT_THAT(analyzer.snapshot().faults, IsEmpty());
}

TEST_F(Ports, ANeededPortHasFiveMinutesFromTheBootToComeUp) {
  feed({.time = seconds(20), .origin = Origin::agent, .payload = Booted{.boot_id = "b", .uptime = seconds(20)}});
  feed(about_device(20, DeviceSeen{}));
  feed(about_device(20, PortListed{.port = 1, .up = false}));
  need("hca", 20);
  feed(tick(295));
  EXPECT_EQ(std::pair(opened.size(), analyzer.snapshot().ports.awaited), std::pair(std::size_t{0}, 1));
  feed(tick(305));
  EXPECT_EQ(std::pair(opened.size(), analyzer.snapshot().ports.awaited), std::pair(std::size_t{1}, 0));
}

TEST_F(Ports, AFatalErrorOfADeviceThatNobodyUsesFailsNothing) {
  add("management");
  feed({.time = seconds(1),
        .origin = Origin::kprobe,
        .device = "management",
        .payload = PortEvent{AsyncEvent::device_fatal, 0}});
  EXPECT_EQ(std::pair(opened.size(), sum(Metric::device_health)), std::pair(std::size_t{1}, 0.0));
}

TEST_F(Ports, OneThatIsSetDownIsAFaultOnlyIfItWasInUse) {
  add("hca");
  goes_down(1, PortRole::set_down);
  EXPECT_THAT(opened, IsEmpty());
  EXPECT_THAT(findings, IsEmpty());
  feed(about_device(20, PortListed{.port = 1, .up = true}));
  connect_in_kernel(*this, 21, 1);
  goes_down(22, PortRole::set_down);
  EXPECT_EQ(opened.size(), 1U);
}

TEST_F(Ports, AVirtualFunctionIsAFaultOnlyWhileItIsInUse) {
  add("hca", true);
  goes_down(1, PortRole::link);
  EXPECT_THAT(opened, IsEmpty());
  feed(about_device(20, PortListed{.port = 1, .up = true}));
  connect_in_kernel(*this, 21, 1);
  goes_down(22, PortRole::link);
  EXPECT_THAT(ended, IsEmpty());
  feed(from_kernel(40, 1, IdDestroyed{}));
  for (const int second : {41, 50}) feed(tick(second));
  EXPECT_EQ(std::pair(opened.size(), ended.size()), std::pair(std::size_t{1}, std::size_t{1}));
}

TEST_F(Ports, ARepresentorIsNoFaultOfABusyUplink) {
  add("hca");
  feed(about_device(0, PortListed{.port = 2, .up = true, .role = PortRole::representor}));
  connect_in_kernel(*this, 1, 1);
  goes_down(2, PortRole::representor, 2);
  goes_down(20, PortRole::representor, 3);  // it came after the first listing
  EXPECT_THAT(opened, IsEmpty());
}

TEST_F(Ports, VirtualFunctionsNeverTakeAPhysicalOnesLabelOrFault) {
  for (int i = 0; i < 64; ++i) add("vf" + std::to_string(i), true);
  add("mlx5_7");
  need("mlx5_7");
  goes_down(1, PortRole::link, 1, "mlx5_7");
  EXPECT_EQ(sum(Metric::faults_active, {"mlx5_7"}), 1);
  EXPECT_EQ(sum(Metric::device_info), 33);
}

TEST(PortRole, IsReadFromTheInterface) {
  const auto role = [](const char* flags, const char* name) {
    const FileTree sysfs;
    sysfs.write("flags", flags);
    sysfs.write("phys_port_name", name);
    return role_of_interface(sysfs.path());
  };
  EXPECT_EQ(role("0x1003\n", "p0\n"), PortRole::link);
  EXPECT_EQ(role("0x1002\n", "p0\n"), PortRole::set_down);
  for (const char* name : {"pf0vf3\n", "pf0sf1\n", "c1pf0\n"}) EXPECT_EQ(role("0x1003\n", name), PortRole::representor);
  EXPECT_EQ(role_of_interface("/nonexistent"), PortRole::link);
}

}  // namespace
}  // namespace cmwatch
