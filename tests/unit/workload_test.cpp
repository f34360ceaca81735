// Layouts are from Slurm's cgroup/v2 plugin and the kubelet's source; neither program runs here.
#include <gtest/gtest.h>

#include "probes/common/files.h"
#include "probes/common/pod_names.h"
#include "probes/common/procfs.h"
#include "probes/kernel/kernel_consumers.h"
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

TEST(KernelConsumers, AreNamedByTheirServer) {
  const FileTree tree;
  const auto add = [&](const std::string& controller, const std::string& transport, const std::string& address) {
    tree.write("nvme/" + controller + "/transport", transport + "\n");
    tree.write("nvme/" + controller + "/address", address + "\n");
  };
  add("nvme0", "tcp", "traddr=192.0.2.5,trsvcid=4420");
  add("nvme1", "rdma", "traddr=192.0.2.5,trsvcid=4420,host_traddr=192.0.2.1");
  add("nvme2", "rdma", "traddr=2001:DB8:0::5,trsvcid=4420");
  tree.write("mounts",
             "s:/a /a nfs4 rw,proto=rdma,port=20049,clientaddr=192.0.2.1,addr=192.0.2.6 0 0\n"
             "s:/b /my\\040b nfs rw,proto=rdma,port=20049,mountaddr=192.0.2.7,mountport=9,addr=192.0.2.6 0 0\n"
             "s:/c /c nfs rw,proto=tcp,port=20049,addr=192.0.2.7 0 0\n");
  kernel::KernelConsumers consumers(tree.path() + "/nvme", tree.path() + "/mounts");
  EXPECT_EQ(consumers.name_of("192.0.2.5:4420", 0), "nvme1");
  EXPECT_EQ(consumers.name_of("[2001:db8::5]:4420", 0), "nvme2");
  EXPECT_EQ(consumers.name_of("192.0.2.6:20049", 0), "nfs:/a|nfs:/my\\040b");
  for (const char* other : {"192.0.2.5:4421", "192.0.2.7:20049", "192.0.2.1:4420", ""})
    EXPECT_EQ(consumers.name_of(other, 0), "");
  add("nvme3", "rdma", "traddr=192.0.2.8,trsvcid=4420");
  EXPECT_EQ(consumers.name_of("192.0.2.8:4420", kSecond), "nvme3");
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
