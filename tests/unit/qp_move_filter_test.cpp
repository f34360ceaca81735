#include "probes/kernel/qp_move_filter.h"

#include <gmock/gmock.h>

namespace cmwatch::kernel {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

class Moves : public testing::Test {
 protected:
  void offer(Event event) {
    if (filter_.admit(event)) forwarded_.push_back(event);
  }
  void move(std::uint32_t qp, std::optional<QpState> to, std::uint32_t thread = 7) {
    const bool connects = to == QpState::rtr;
    offer({.tid = thread,
           .source = to == QpState::rts ? "192.0.2.1" : "",
           .destination = connects ? "192.0.2.2" : "",
           .payload = QpMoved{.qp = qp, .remote = connects ? 99U : 0U, .to = to}});
  }
  bool admits(Event event) { return filter_.admit(event); }
  void command(std::uint32_t qp, QpState to, std::uint32_t thread = 7) {
    const bool connects = to == QpState::rtr;
    offer({.tid = thread,
           .destination = connects ? "192.0.2.2" : "",
           .payload = QpMoved{.qp = qp, .remote = connects ? 99U : 0U, .to = to, .setup = QpSetup::in("0 - - devx")}});
  }
  void fail(int error, std::uint32_t thread = 7) { offer({.tid = thread, .payload = QpMoved{.error = error}}); }
  void release(Nanos now) {
    filter_.release(now, [&](const Event& event) { forwarded_.push_back(event); });
  }
  std::vector<std::string> forwarded() const {
    std::vector<std::string> lines;
    for (const Event& event : forwarded_) {
      const auto* m = event.as<QpMoved>();
      if (m == nullptr) continue;
      lines.push_back((testing::Message()
                       << m->qp << ":" << m->remote << " " << name(m->from) << ">" << name(m->to) << " "
                       << event.source.text() << ">" << event.destination.text() << " " << m->error)
                          .GetString());
    }
    return lines;
  }

 private:
  QpMoveFilter filter_;
  std::vector<Event> forwarded_;
};

TEST_F(Moves, OfAWholeLifeTwoAreForwarded) {
  for (const QpState to : {QpState::init, QpState::init, QpState::rtr, QpState::rts, QpState::err, QpState::err})
    move(5, to);
  release(60 * kSecond);
  EXPECT_THAT(forwarded(), ElementsAre("5:99 rtr>rts 192.0.2.1>192.0.2.2 0", "5:0 rts>err > 0"));
}

TEST(MoveFilter, TheOneEventOfAConnectionHasItsPathAndItsRetries) {
  QpMoveFilter filter;
  Event rtr{.payload = QpMoved{.qp = 5, .remote = 9, .to = QpState::rtr, .setup = QpSetup::in("4096 3 v2")}};
  Event rts{.payload = QpMoved{.qp = 5, .to = QpState::rts, .setup = QpSetup::in("0 - - 20/7")}};
  EXPECT_FALSE(filter.admit(rtr));
  EXPECT_TRUE(filter.admit(rts));
  EXPECT_EQ(rts.as<QpMoved>()->setup.text(), "4096 3 v2 20/7");
}

TEST_F(Moves, AFailureBelongsToItsOwnThreadAndConnectsNothing) {
  move(5, QpState::init);
  move(5, QpState::rtr);
  move(6, QpState::init, 8);
  fail(ETIMEDOUT);
  release(60 * kSecond);
  EXPECT_THAT(forwarded(), ElementsAre("5:99 init>rtr >192.0.2.2 110"));
}

TEST_F(Moves, FailuresOfOtherCallsAreNotLaidOnTheLastConnection) {
  move(5, QpState::init);
  move(6, std::nullopt);  // a datagram QP
  fail(EINVAL);
  move(5, QpState::err);
  fail(EIO);
  move(7, QpState::init);
  offer(loss_event(0, Source::tracefs, 3, "full"));
  fail(EINVAL);
  EXPECT_THAT(forwarded(), IsEmpty());
}

TEST_F(Moves, AQpThatOnlyReceivesIsAnnouncedOnceItsMoveCannotFail) {
  move(5, QpState::rtr);
  move(6, QpState::rtr);
  offer({.payload = QpDestroyed{.qp = 6}});
  release(kSecond);
  EXPECT_THAT(forwarded(), IsEmpty());
  release(3 * kSecond);
  EXPECT_THAT(forwarded(), ElementsAre("5:99 unknown>rtr >192.0.2.2 0"));
}

TEST_F(Moves, AVerbsQpOnMlx5CountsOnceAndADevxQpCountsToo) {
  for (const QpState to : {QpState::rtr, QpState::rts, QpState::err}) {
    move(5, to);
    command(5, to);
    command(6, to, 8);
    command(6, to, 8);  // mlx5_cmd_exec calls mlx5_cmd_do
  }
  release(60 * kSecond);
  EXPECT_THAT(forwarded(), ElementsAre("5:99 rtr>rts 192.0.2.1>192.0.2.2 0", "6:99 rtr>rts >192.0.2.2 0",
                                       "5:0 rts>err > 0", "6:0 rts>err > 0"));
  EXPECT_FALSE(admits({.payload = QpDestroyed{.qp = 5, .devx = true}}));
  EXPECT_TRUE(admits({.payload = QpDestroyed{.qp = 6, .devx = true}}));
  EXPECT_FALSE(admits({.payload = QpDestroyed{.qp = 6, .devx = true}}));
}

TEST_F(Moves, ACommandThatTheFirmwareRefusesFailsOnce) {
  const auto refused = [&](std::uint32_t thread) {
    offer({.tid = thread, .payload = QpMoved{.to = QpState::rtr, .error = EINVAL, .setup = QpSetup::in("0 - - devx")}});
  };
  move(5, QpState::rtr);
  command(5, QpState::rtr);
  refused(7);
  fail(EINVAL);
  command(6, QpState::rtr, 8);
  refused(8);
  release(60 * kSecond);
  EXPECT_THAT(forwarded(), ElementsAre("5:99 unknown>rtr >192.0.2.2 22", "6:99 unknown>rtr >192.0.2.2 22"));
}

}  // namespace
}  // namespace cmwatch::kernel
