// Layouts are from Slurm's cgroup/v2 plugin and the kubelet's source; neither program runs here.
#include <gtest/gtest.h>

#include "probes/common/files.h"
#include "probes/common/pod_names.h"
#include "probes/common/procfs.h"
#include "tests/unit/file_tree.h"

namespace cmwatch {
namespace {

using namespace std::chrono_literals;

TEST(SlurmJob, IsTheDirectoryUnderTheScope) {
  EXPECT_EQ(workload_of_cgroup("0::/system.slice/slurmstepd.scope/sEKNKTV3WPV500/step_0/user/task_0\n"),
            "slurm:sEKNKTV3WPV500");
  EXPECT_EQ(workload_of_cgroup("0::/../system.slice/n1_slurmstepd.scope/sEKNKTV3WPV500\n"), "slurm:sEKNKTV3WPV500");
  EXPECT_EQ(workload_of_cgroup("0::/system.slice/slurmstepd.scope/job_12/step_batch/user/task_0\n"), "slurm:12");
  EXPECT_EQ(workload_of_cgroup("4:memory:/slurm/uid_1000/job_12/step_0\n0::/system.slice/slurmd.service\n"),
            "slurm:12");
}

TEST(SlurmJob, IsNotSlurmItself) {
  EXPECT_EQ(workload_of_cgroup("0::/system.slice/slurmstepd.scope/system\n"), "unit:slurmstepd.scope");
  EXPECT_EQ(workload_of_cgroup("0::/system.slice/slurmstepd.scope/slurmd\n"), "unit:slurmstepd.scope");
  EXPECT_EQ(workload_of_cgroup("0::/system.slice/slurmstepd.scope\n"), "unit:slurmstepd.scope");
}

class Pods : public testing::Test {
 protected:
  void start(const std::string& directory) const { tree_.write("logs/" + directory + "/main/0.log", ""); }
  std::string copy() const { return tree_.path() + "/copy"; }
  PodNames reading(const std::string& logs) const { return PodNames(tree_.path() + "/" + logs, copy()); }

 private:
  FileTree tree_;
};

TEST_F(Pods, AreNamedByTheirLogDirectories) {
  for (const char* directory : {"ml_train-0.a_0a1b-2c", "kube-system_etcd_77", "88", "only_99", "a_b_c_66"}) {
    start(directory);
  }
  PodNames pods = reading("logs");
  EXPECT_EQ(pods.name("pod:0a1b-2c"), "pod:ml/train-0.a");
  EXPECT_EQ(pods.name("pod:77"), "pod:kube-system/etcd");
  for (const char* other : {"pod:7", "pod:88", "pod:99", "pod:66", "slurm:77", ""}) EXPECT_EQ(pods.name(other), other);
}

TEST_F(Pods, CostAReadingOnlyWhenNewOrOnceASecondWhileUnknown) {
  const std::chrono::steady_clock::time_point now(1h);
  PodNames pods = reading("logs");
  EXPECT_EQ(pods.name("pod:1", now), "pod:1");
  start("ml_first_1");
  EXPECT_EQ(pods.name("pod:1", now + 999ms), "pod:1");
  EXPECT_EQ(pods.name("pod:1", now + 1s), "pod:ml/first");
  start("ml_second_2");
  EXPECT_EQ(pods.name("pod:2", now + 1s), "pod:ml/second");
  std::filesystem::remove_all(std::filesystem::path(copy()).replace_filename("logs"));
  EXPECT_EQ(pods.name("pod:1", now + 1h), "pod:ml/first");
}

TEST_F(Pods, HaveTheSameNamesForOneWhoCannotListThem) {
  PodNames probe = reading("logs");
  PodNames agent = reading("closed");
  probe.share();
  EXPECT_FALSE(path_exists(copy()));
  start("ml_first_1");
  probe.share();
  EXPECT_EQ(agent.name("pod:1"), "pod:ml/first");
  start("ml_second_2");
  probe.share();
  EXPECT_EQ(agent.name("pod:2"), "pod:ml/second");
}

TEST(Workload, APodmanContainerIsNoPod) {
  EXPECT_EQ(workload_of_cgroup("0::/machine.slice/libpod-" + std::string(64, 'f') + ".scope/container\n"),
            "unit:libpod-" + std::string(64, 'f') + ".scope");
}

}  // namespace
}  // namespace cmwatch
