#include "agent/sources/devices/sysfs_source.h"

#include <fmt/format.h>
#include <gmock/gmock.h>

#include "tests/unit/file_tree.h"

namespace cmwatch {
namespace {

using testing::ElementsAre;

class SysfsSourceTest : public testing::Test {
 protected:
  std::vector<std::string> poll(bool force = false) {
    std::vector<std::string> seen;
    source.poll([&](const Event& event) { seen.push_back(describe(event)); }, force);
    return seen;
  }

  static std::string describe(const Event& e) {
    if (const auto* coverage = e.as<Coverage>()) return coverage->up ? "up" : "down";
    if (const auto* seen = e.as<DeviceSeen>())
      return fmt::format("{}{} {}", seen->present ? "+" : "-", e.device.text(), seen->firmware.text());
    const CmCounter& counter = *e.as<CmCounter>();
    return fmt::format("{}/{} {}/{}={}", e.device.text(), counter.port, name(counter.group), name(counter.message),
                       counter.total);
  }

  FileTree root;
  SysfsSource source{root.path()};
};

TEST_F(SysfsSourceTest, SaysOnceThatThereIsNoRdma) {
  EXPECT_THAT(poll(), ElementsAre("down"));
  EXPECT_THAT(poll(true), ElementsAre());
}

TEST_F(SysfsSourceTest, YieldsChangesUnlessForced) {
  root.write("infiniband/mlx5_0/fw_ver", "22.39.1002\n");
  root.write("infiniband/mlx5_0/ports/1/cm_tx_msgs/req", "7\n");
  root.write("infiniband/mlx5_0/ports/2/cm_rx_duplicates/rep", "0\n");
  EXPECT_THAT(poll(),
              ElementsAre("up", "+mlx5_0 22.39.1002", "mlx5_0/1 cm_tx_msgs/req=7", "mlx5_0/2 cm_rx_duplicates/rep=0"));
  EXPECT_THAT(poll(), ElementsAre());
  root.write("infiniband/mlx5_0/ports/1/cm_tx_msgs/req", "9\n");
  EXPECT_THAT(poll(), ElementsAre("mlx5_0/1 cm_tx_msgs/req=9"));
  EXPECT_THAT(poll(true),
              ElementsAre("+mlx5_0 22.39.1002", "mlx5_0/1 cm_tx_msgs/req=9", "mlx5_0/2 cm_rx_duplicates/rep=0"));
}

TEST_F(SysfsSourceTest, ReadsTheOlderLayout) {
  root.write("infiniband/mlx4_0/fw_ver", "2.42\n");
  root.write("infiniband_cm/mlx4_0/1/cm_tx_retries/dreq", "3\n");
  root.write("infiniband_cm/mlx4_0/uevent", "");
  EXPECT_THAT(poll(), ElementsAre("up", "+mlx4_0 2.42", "mlx4_0/1 cm_tx_retries/dreq=3"));
}

TEST_F(SysfsSourceTest, ABadDeviceCostsOnlyItsOwnCounters) {
  root.write("infiniband/bad/ports/1/cm_tx_msgs/req", "N/A\n");
  root.write("infiniband/bad/ports/1/cm_tx_msgs/rep/a_directory", "");
  root.write("infiniband/good/ports/1/cm_tx_msgs/req", "1\n");
  EXPECT_THAT(poll(), ElementsAre("up", "+bad ", "+good ", "good/1 cm_tx_msgs/req=1"));
}

TEST_F(SysfsSourceTest, ADeviceThatReturnsStartsAfresh) {
  root.write("infiniband/rxe0/ports/1/cm_tx_msgs/req", "4\n");
  poll();
  std::filesystem::remove_all(root.path() + "/infiniband/rxe0");
  EXPECT_THAT(poll(), ElementsAre("-rxe0 "));
  root.write("infiniband/rxe0/ports/1/cm_tx_msgs/req", "4\n");
  EXPECT_THAT(poll(), ElementsAre("+rxe0 ", "rxe0/1 cm_tx_msgs/req=4"));
}

}  // namespace
}  // namespace cmwatch
