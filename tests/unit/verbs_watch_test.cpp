#include "probes/kernel/verbs_watch.h"

#include <gmock/gmock.h>

#include <cerrno>

namespace cmwatch::kernel {
namespace {

class Registrations : public testing::Test {
 protected:
  static constexpr std::uint32_t kProcess = 1U << 30U;  // above any pid

  void offer(Payload what) { watch_.admit({.time = now_, .pid = kProcess, .tid = kProcess, .payload = what}); }
  void ask(std::int64_t bytes, int error = 0) {
    offer(VerbsFailed{.asked = bytes});
    if (error != 0) offer(VerbsFailed{.error = error});
  }
  void crash() { offer(ProcessSign{ProcessNews::exiting, kProcess, 6}); }
  int failures_within(int seconds) {
    int count = 0;
    for (int i = 0; i < seconds; ++i) watch_.release(now_ += kSecond, [&](const Event& /*failure*/) { ++count; });
    return count;
  }

  VerbsWatch watch_;
  Nanos now_ = kSecond;
};

TEST_F(Registrations, AMergedRangeThatFailsIsExcusedByASmallerOne) {
  ask(8192, EFAULT);
  ask(4096);
  crash();
  EXPECT_EQ(failures_within(100), 0);
}

TEST_F(Registrations, AFaultCountsOnlyIfItsProcessEndsBadlySoonAfter) {
  ask(8192, EFAULT);
  EXPECT_EQ(failures_within(400), 0);
  crash();
  EXPECT_EQ(failures_within(100), 0);
  ask(8192, EFAULT);
  EXPECT_EQ(failures_within(5), 0);
  crash();
  EXPECT_EQ(failures_within(1), 1);
}

TEST_F(Registrations, ALackOfMemoryCountsAtOnceUnlessItsProcessGoesOn) {
  ask(8192, ENOMEM);
  EXPECT_EQ(failures_within(1), 1);
  ask(8192, ENOMEM);
  ask(8192);
  crash();
  EXPECT_EQ(failures_within(100), 0);
  ask(8192, ENOMEM);
  ask(4096);
  EXPECT_EQ(failures_within(5), 0);
  crash();
  EXPECT_EQ(failures_within(1), 1);
}

}  // namespace
}  // namespace cmwatch::kernel
