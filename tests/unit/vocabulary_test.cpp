#include <arpa/inet.h>
#include <gtest/gtest.h>
#include <rdma/rdma_cma.h>

#include "probes/common/procfs.h"
#include "probes/events/address.h"
#include "probes/events/event.h"
#include "probes/events/text.h"

namespace cmwatch {
namespace {

TEST(Names, AgreeWithRdmaCore) {
  EXPECT_EQ(name_of<CmEvent>(RDMA_CM_EVENT_UNREACHABLE), "unreachable");
  EXPECT_EQ(name_of<CmEvent>(RDMA_CM_EVENT_TIMEWAIT_EXIT), "timewait_exit");
  EXPECT_EQ(name_of<AsyncEvent>(IBV_EVENT_SQ_DRAINED), "sq_drained");
  EXPECT_EQ(name_of<AsyncEvent>(IBV_EVENT_QP_LAST_WQE_REACHED), "qp_last_wqe_reached");
  EXPECT_EQ(name_of<RejectReason>(28), "consumer_defined");
  EXPECT_EQ(name_of<RejectReason>(35), "vendor_option_not_supported");
  EXPECT_EQ(name_of<RejectReason>(-1), "unknown");
}

TEST(Address, IsSpelledAsTheKernelSpellsIt) {
  sockaddr_in6 v6{};
  v6.sin6_family = AF_INET6;
  AddressText text;
  format_address(reinterpret_cast<sockaddr*>(&v6), text);
  EXPECT_STREQ(text.data(), "");
  v6.sin6_port = htons(80);
  v6.sin6_addr = in6addr_loopback;
  format_address(reinterpret_cast<sockaddr*>(&v6), text);
  EXPECT_STREQ(text.data(), "[::1]:80");
  EXPECT_EQ(host_of(text.data()), "::1");
  EXPECT_EQ(port_of(text.data()), "80");
}

TEST(Durations, AreReadAsPeopleTypeThem) {
  EXPECT_EQ(parse_duration("500ms"), 500 * kMillisecond);
  EXPECT_EQ(parse_duration(" 1.5 S"), 1500 * kMillisecond);
  EXPECT_EQ(parse_duration("1h30m"), 5400 * kSecond);
  EXPECT_EQ(parse_duration("2"), 2 * kSecond);
  for (const char* bad : {"", "s", "-1s", "1x", "1m30", "1,5s", "inf", "nan", "999999999999d"}) {
    EXPECT_EQ(parse_duration(bad), std::nullopt) << bad;
  }
}

TEST(Text, KeepsUnicodeAndEscapesTheRest) {
  EXPECT_EQ(printable("é\n\xc0\xaf\xed\xa0\x80"), R"(é\x0a\xc0\xaf\xed\xa0\x80)");
}

TEST(Workload, ComesFromTheCgroup) {
  EXPECT_EQ(workload_of_cgroup("0::/system.slice/slurmstepd.scope/job_4711/step_0/user/task_0\n"), "slurm:4711");
  EXPECT_EQ(workload_of_cgroup("0::/kubepods.slice/kubepods-burstable.slice/"
                               "kubepods-burstable-pod0a1b2c3d_0000_4000_8000_123456789abc.slice/cri-x.scope\n"),
            "pod:0a1b2c3d-0000-4000-8000-123456789abc");
  EXPECT_EQ(workload_of_cgroup("0::/system.slice/nfs-server.service\n"), "unit:nfs-server.service");
  EXPECT_EQ(workload_of_cgroup("0::/\n"), "");
}

TEST(Addresses, Ipv6IsSpelledAsInetNtopDoesWhereverItsZerosAre) {
  for (unsigned zeros = 0; zeros < 256; ++zeros) {
    std::array<std::uint8_t, 16> gid{};
    for (std::size_t word = 0; word < 8; ++word) gid[2 * word + word % 2] = (zeros >> word & 1U) != 0 ? 0 : 0xa + word;
    std::array<char, INET6_ADDRSTRLEN> text{};
    EXPECT_EQ(format_gid(gid), std::string("[") + inet_ntop(AF_INET6, gid.data(), text.data(), text.size()) + "]");
  }
}

}  // namespace
}  // namespace cmwatch
