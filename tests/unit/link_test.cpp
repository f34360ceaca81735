// Links that work badly, from counters that are written as mlx5 and bnxt_re name them; and ports across reboots.
#include <gmock/gmock.h>

#include "agent/sources/links/link_counters.h"
#include "agent/sources/links/port_history.h"
#include "tests/unit/file_tree.h"
#include "tests/unit/stories.h"

namespace cmwatch {
namespace {

class Links : public testing::Test, protected RecordedAnalysis {
 protected:
  Links() {
    for (const Source source : {Source::tracefs, Source::netlink}) up(source);
    feed(about_device(0, DeviceSeen{}));
    feed(about_device(0, PortListed{.port = 1, .up = true}));
    feed(about_device(0, PortKnown{.port = 1, .is_needed = true, .best_rate = 400'000}));
  }

  // Each of `samples` periods of 10 s, in which the counter rises by so much.
  void pass(int samples, const std::string& counter, std::uint64_t rise, std::int64_t rate = 400'000) {
    levels_.counters[counter];
    for (int i = 0; i < samples; ++i) {
      const LinkLevels before = levels_;
      levels_.time += 10 * kSecond;
      levels_.counters[counter] += rise;
      levels_.rate = rate;
      for (LinkSampled sample : compare_levels(before, levels_)) {
        sample.port = 1;
        feed(about_device(to_seconds(levels_.time), sample));
      }
      feed(tick(to_seconds(levels_.time) + 5));
    }
  }

  void expect_degraded_then_well(FaultCause cause, const std::string& counter) {
    ASSERT_EQ(opened.size(), 1U);
    EXPECT_EQ(opened[0].cause, cause);
    EXPECT_EQ(sum(Metric::device_health), 1);
    pass(32, counter, 0);
    EXPECT_EQ(std::pair(opened.size(), ended.size()), std::pair(std::size_t{1}, std::size_t{1}));
    EXPECT_EQ(sum(Metric::device_health), 0);
  }

  LinkLevels levels_;
};

struct Reading {
  const char* counter;
  std::uint64_t tolerable;
  std::uint64_t bad;
  FaultCause cause;
};

class LinkCounters : public Links, public testing::WithParamInterface<Reading> {};

TEST_P(LinkCounters, DegradeADeviceOnlyWhileTheyKeepRising) {
  const auto [counter, tolerable, bad, cause] = GetParam();
  pass(6, counter, tolerable);
  pass(1, counter, bad);
  pass(1, counter, 0);
  EXPECT_THAT(opened, testing::IsEmpty());
  pass(3, counter, bad);
  expect_degraded_then_well(cause, counter);
}

INSTANTIATE_TEST_SUITE_P(Drivers, LinkCounters,
                         testing::Values(Reading{"rx_prio3_pause_duration", 1'000'000, 8'000'000, FaultCause::paused},
                                         Reading{"pfc_pri3_rx_duration_us", 1'000'000, 8'000'000, FaultCause::paused},
                                         Reading{"rx_crc_errors_phy", 0, 40, FaultCause::link_errors},
                                         Reading{"rx_fcs_err_frames", 0, 40, FaultCause::link_errors},
                                         Reading{"symbol_error", 0, 40, FaultCause::link_errors}));

TEST_F(Links, CongestionNoticesAndCorrectedErrorsAreNoFault) {
  for (const char* counter : {"np_cnp_sent", "rx_corrected_bits_phy", "rx_prio3_pause", "rx_prio3_pause_transition"})
    pass(4, counter, 9'000'000);
  EXPECT_THAT(opened, testing::IsEmpty());
}

TEST_F(Links, ARateBelowThePortsBestIsDegraded) {
  pass(3, "symbol_error", 0, 200'000);
  expect_degraded_then_well(FaultCause::link_slow, "symbol_error");
}

TEST_F(Links, AnErrorCounterAtItsMaximumEndsNoFault) {
  pass(3, "symbol_error", 65535 / 3);
  pass(100, "symbol_error", 0);
  EXPECT_EQ(std::pair(opened.size(), ended.size()), std::pair(std::size_t{1}, std::size_t{0}));
  levels_.counters["symbol_error"] = 0;
  expect_degraded_then_well(FaultCause::link_errors, "symbol_error");
}

TEST_F(Links, EachPcieLinkIsWeighedAgainstTheLesserOfItsEnds) {
  const FileTree sysfs;
  const std::string root = "pci0000:00/0000:00:01.0";
  const std::string upstream = root + "/0000:01:00.0";
  const std::string downstream = upstream + "/0000:02:08.0";
  const std::string adapter = downstream + "/0000:03:00.0";
  const auto set = [&](const std::string& function, const std::string& which, const char* speed, const char* width) {
    sysfs.write(function + "/" + which + "_link_speed", speed);
    sysfs.write(function + "/" + which + "_link_width", width);
  };
  const auto sample = [&](int from) {
    for (const int second : {from, from + 30}) {
      LinkSampled sampled = sample_pcie(sysfs.path() + "/" + adapter).value_or(LinkSampled());
      sampled.port = 1;
      feed(about_device(second, sampled));
      feed(tick(second + 5));
    }
  };
  for (const std::string& function : {root, upstream, downstream}) set(function, "max", "16.0 GT/s PCIe\n", "16\n");
  set(adapter, "max", "32.0 GT/s PCIe\n", "8\n");
  set(adapter, "current", "16.0 GT/s PCIe\n", "8\n");
  set(upstream, "current", "16.0 GT/s PCIe\n", "16\n");
  sample(10);
  EXPECT_THAT(opened, testing::IsEmpty());
  set(upstream, "current", "2.5 GT/s PCIe\n", "16\n");
  sample(70);
  ASSERT_EQ(opened.size(), 1U);
  EXPECT_EQ(std::pair(opened[0].cause, sum(Metric::device_health)), std::pair(FaultCause::pcie_slow, 1.0));
  EXPECT_EQ(sample_pcie(sysfs.path() + "/" + adapter).value_or(LinkSampled()).hop,
            "0000:01:00.0 runs at 2.5 GT/s x16, and both its ends can do 16 GT/s x16");
  set(upstream, "current", "16.0 GT/s PCIe\n", "16\n");
  sample(130);
  EXPECT_EQ(ended.size(), 1U);
  set(adapter, "current", "Unknown\n", "63\n");
  EXPECT_FALSE(sample_pcie(sysfs.path() + "/" + adapter));
}

TEST(LinkLevels, ComeFromSysfsAndAResetInventsNothing) {
  const FileTree sysfs;
  sysfs.write("ib/rate", "400 Gb/sec (4X NDR)\n");
  sysfs.write("ib/counters/symbol_error", "7\n");
  sysfs.write("roce/gid_attrs/ndevs/0", "bond9\n");
  sysfs.write("net/bond9/speed", "200000\n");
  const LinkLevels infiniband = read_link(sysfs.path() + "/ib");
  EXPECT_EQ(std::pair(infiniband.rate, infiniband.counters.at("symbol_error")), std::pair(400'000L, 7UL));
  EXPECT_EQ(read_link(sysfs.path() + "/roce", sysfs.path() + "/net").rate, 200'000);
  EXPECT_THAT(compare_levels(infiniband, {.counters = {{"symbol_error", 0}}}), testing::IsEmpty());
}

class PortsAcrossBoots : public testing::Test, protected RecordedAnalysis {
 protected:
  PortsAcrossBoots() {
    up(Source::netlink);
    PortHistory earlier(disk_, files_.path() + "/ports", {}, files_.path());
    for (const char* device : {"used", "idle"}) {
      earlier.notice(
          about_device(0, DeviceListed{.index = device[0] == 'u' ? 1U : 2U, .has_qps = device[0] == 'u'}, device));
      earlier.notice(about_device(0, PortListed{.port = 1, .up = true}, device));
    }
    earlier.poll(kSecond, [](const Event& /*event*/) {});
  }

  void watch(PortHistory& history, int from, int until) {
    for (int second = from; second < until; ++second) {
      history.poll(seconds(second), [&](const Event& event) { feed(event); });
      feed(tick(second));
    }
  }

  FileTree files_;
  DiskWorker disk_;
};

TEST_F(PortsAcrossBoots, OneThatCarriedRdmaAndIsGoneIsAFaultUntilThatIsAccepted) {
  PortHistory history(disk_, files_.path() + "/ports", {}, files_.path());
  watch(history, 400, 440);
  ASSERT_EQ(opened.size(), 1U);
  EXPECT_EQ(std::pair(opened[0].cause, opened[0].device), std::pair(FaultCause::port_down, std::string("used")));
  ASSERT_EQ(::unlink((files_.path() + "/ports/used.1").c_str()), 0);
  watch(history, 440, 450);
  EXPECT_EQ(ended.size(), 1U);
}

TEST_F(PortsAcrossBoots, TheConfigurationCanIgnoreOneAndExpectAnother) {
  PortHistory history(disk_, files_.path() + "/ports", {.ignore = {"us*"}, .expect = {"new"}}, files_.path());
  watch(history, 400, 440);
  ASSERT_EQ(opened.size(), 1U);
  EXPECT_EQ(opened[0].device, "new");
}

TEST_F(Links, InfinibandInInitIsTheSubnetManagersFault) {
  feed(about_device(5, PortListed{.port = 1, .up = false, .role = PortRole::awaits_manager}));
  feed(tick(60));
  ASSERT_EQ(opened.size(), 1U);
  EXPECT_EQ(opened[0].cause, FaultCause::no_manager);
  EXPECT_EQ(sum(Metric::device_health), 2) << "jobs need that port, and cannot use it";
}

}  // namespace
}  // namespace cmwatch
