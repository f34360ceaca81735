#include "probes/kernel/kernel_log.h"

#include <gtest/gtest.h>
#include <sys/socket.h>

#include "probes/common/files.h"
#include "probes/dialects/word_scanner.h"
#include "tests/unit/file_tree.h"

namespace cmwatch {
namespace {

// Like /dev/kmsg, the socket gives one record for each read.
class LiveKernelLog : public testing::Test {
 protected:
  std::vector<Event> events_from(std::initializer_list<std::pair<int, std::string>> messages) {
    std::array<int, 2> ends{};
    EXPECT_EQ(::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, ends.data()), 0);
    const UniqueFd writer(ends[1]);
    std::vector<Event> events;
    kernel::KernelLog log([&](const Event& event) { events.push_back(event); }, UniqueFd(ends[0]), pci_.path());
    int sequence = 0;
    for (const auto& [priority, text] : messages) {
      const std::string record = std::to_string(priority) + "," + std::to_string(++sequence) + ",1000,-;" + text + "\n";
      EXPECT_TRUE(write_all(writer.get(), record));
    }
    log.drain();
    ::usleep(600'000);
    log.drain();
    has_prior_states_ = log.has_prior_states();
    return events;
  }

  FileTree pci_;
  bool has_prior_states_ = false;
};

TEST_F(LiveKernelLog, ATimeoutsWordingShowsWhetherItsFunctionTakesAState) {
  events_from({{3, "cm_destroy_id_wait_timeout: cm_id=00000000ff6c6cc6 timed out. state 11 -> 0, refcnt=1"}});
  EXPECT_TRUE(has_prior_states_);
  events_from({{3, "cm_destroy_id_wait_timeout: cm_id=00000000ff6c6cc6 timed out. state=0 refcnt=1"}});
  EXPECT_FALSE(has_prior_states_);
}

TEST_F(LiveKernelLog, AFirmwareFailureIsOneEventOnItsRdmaDevice) {
  pci_.write("bus/pci/devices/0000:3b:00.2/infiniband/mlx5_7/node_type", "1: CA");
  const auto events = events_from(
      {{3, "mlx5_core 0000:3b:00.2: poll_health:852:(pid 0): device's health compromised - reached miss count"},
       {3, "mlx5_core 0000:3b:00.2: print_health_info:457:(pid 0): synd 0x1: firmware internal error"},
       {11, "mlx5_core 0000:5e:00.0: poll_health:852:(pid 0): device's health compromised - reached miss count"},
       {6, "Call Trace:"},
       {6, " schedule+0x5a/0xd0"},
       {6, " cm_destroy_id+0x1b4/0x590 [ib_cm]"}});
  ASSERT_EQ(events.size(), 1U);
  EXPECT_EQ(events[0].device, "mlx5_7");
  ASSERT_TRUE(events[0].is<LoggedSign>());
  EXPECT_EQ(events[0].as<LoggedSign>()->sign, Sign::firmware_failed);
}

TEST_F(LiveKernelLog, NoWordsThatAUserChoosesMakeAnEvent) {
  pci_.write("bus/pci/devices/0000:3b:00.2/infiniband/mlx5_7/node_type", "1: CA");
  const std::string fatal = "mlx5_core 0000:3b:00.2: poll_health:785:(pid 0): Fatal error 1 detected";
  EXPECT_TRUE(
      events_from({{6, "mlx5_core Fatal[77]: segfault at 0 ip 1 sp 2 error 6 in " + fatal + "[55+1000]"},
                   {6, "nvme nvme0: x[77]: segfault at 0 ip 1 sp 2 error 6 in Connect rejected: status 8[55+1000]"},
                   {6, "iser: (77): drop_caches: rdma_resolve_addr failed: -110"},
                   {3, "overlayfs: unrecognized mount option \"] " + fatal + "\""},
                   {3, "overlayfs: failed to resolve 'cm_destroy_id_wait_timeout: cm_id=1 timed out'"},
                   {3, "overlayfs: failed to resolve 'INFO: task a:1 blocked for more than 120 seconds.'"},
                   {3, "overlayfs: failed to resolve 'cm_destroy_id+0x1/0x2 [ib_cm]'"},
                   {3, "mlx5_core 0000:5e:00.0: poll_health:785:(pid 0): Fatal error 1 detected"},
                   {3, "infiniband mlx5_9: Couldn't create ib_mad QP1"}})
          .empty());
  EXPECT_EQ(events_from({{3, fatal}}).size(), 1U);
}

TEST_F(LiveKernelLog, AnXidIsNotedWithItsProcess) {
  const auto events =
      events_from({{4, "NVRM: Xid (PCI:0000:9b:00): 79, pid=4410, name=python, GPU has fallen off the bus."}});
  ASSERT_EQ(events.size(), 1U);
  EXPECT_EQ(events[0].pid, 4410U);
  EXPECT_EQ(events[0].as<LoggedSign>()->sign, Sign::ended_by_gpu_error);
}

TEST(WordScanner, FindsAWordAtEveryPlace) {
  dialect::WordScanner<2> scanner;
  scanner.add("abcde", 1);
  const auto any = [](auto&&...) { return true; };
  for (std::size_t before = 0; before < 50; ++before) {
    for (std::size_t behind = 0; behind < 30; ++behind) {
      EXPECT_EQ(scanner.find(std::string(before, 'a') + "abcde" + std::string(behind, 'e'), any), before);
      EXPECT_EQ(scanner.find(std::string(before, 'a') + "abcd" + std::string(behind, 'd'), any), std::string::npos);
    }
  }
}

}  // namespace
}  // namespace cmwatch
