// Attempts that are given up while their requests are still in this host's send queue.
#include <gmock/gmock.h>

#include "tests/unit/stories.h"

namespace cmwatch {
namespace {

class Unsent : public testing::Test, protected RecordedAnalysis {
 protected:
  Unsent() {
    up(Source::tracefs, ability::kSendPosts | ability::kSendCompletions);
    feed(about_device(0, DeviceSeen{}));
    for (std::uint64_t id = 1; id <= 10; ++id) {
      request_in_kernel(*this, 1, id);
      feed(from_kernel(1, id, MadPosted{id, 3, 1, Message::req}));
    }
    for (std::uint64_t id = 1; id <= 10; ++id) feed(from_kernel(1.5, id, IdDestroyed{}));
  }
};

TEST_F(Unsent, AreEffectsOfAStallThatIsKnownOnlyAfterThem) {
  EXPECT_EQ(sum(Metric::connects), 10);
  for (const double second : {2.0, 3.1, 4.0}) feed(tick(second));
  ASSERT_EQ(opened.size(), 1U);
  EXPECT_EQ(opened[0].cause, FaultCause::sends_stuck);
  EXPECT_THAT(of_kind(FindingKind::abandoned),
              testing::AllOf(testing::SizeIs(10), testing::Each(testing::Field(
                                                      &Finding::fact, testing::Field(&Fact::fault, opened[0].id)))));
}

TEST_F(Unsent, AreToldWithoutBlameOfThePeerIfTheQueueMovesAgain) {
  for (std::uint64_t id = 1; id <= 10; ++id) feed(from_kernel(2, id, MadCompleted{id, 3, 1}));
  feed(tick(4));
  EXPECT_THAT(opened, testing::IsEmpty());
  ASSERT_EQ(of_kind(FindingKind::abandoned).size(), 10U);
  EXPECT_THAT(findings[0].next_check, testing::Not(testing::HasSubstr("peer")));
}

TEST_F(Unsent, AreToldWhenTheInputEnds) {
  analyzer.finish();
  EXPECT_EQ(of_kind(FindingKind::abandoned).size(), 10U);
}

}  // namespace
}  // namespace cmwatch
