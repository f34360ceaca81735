#include "probes/kernel/backlog.h"

#include <gmock/gmock.h>

#include "probes/events/wire.h"
#include "probes/kernel/healthy_pairs.h"
#include "probes/kernel/time_merger.h"

namespace cmwatch::kernel {
namespace {

using testing::ElementsAre;
using testing::Field;

const std::size_t kFrameSize = wire::encode(1, {}).size();
const std::size_t kFrameRoom = wire::encode(1, {}).capacity();

std::vector<wire::Frame> read_from(const Backlog& backlog, std::uint64_t& next, std::size_t limit = 1 << 20) {
  wire::Decoder decoder;
  decoder.feed(wire::encode_greeting(1) + backlog.read(next, limit));
  std::vector<wire::Frame> frames;
  while (auto frame = decoder.next()) frames.push_back(*frame);
  return frames;
}

void send(Backlog& backlog, const Event& event) {
  backlog.append(event);
  backlog.close_batch();
}

auto numbered(std::uint64_t sequence) { return Field(&wire::Frame::sequence, sequence); }

std::vector<Nanos> released(TimeMerger& merger, Nanos limit) {
  std::vector<Nanos> times;
  merger.release(limit, [&](std::span<Event*> events) {
    for (const Event* event : events) times.push_back(event->time);
  });
  return times;
}

TEST(Backlog, GivesEachReaderEachFrameOnce) {
  Backlog backlog(100 * kFrameSize);
  for (int i = 0; i < 3; ++i) send(backlog, {.payload = MessageSent{}});
  std::uint64_t next = 1;
  EXPECT_THAT(read_from(backlog, next, 2 * kFrameSize), ElementsAre(numbered(1), numbered(2)));
  EXPECT_THAT(read_from(backlog, next), ElementsAre(numbered(3)));
  EXPECT_THAT(read_from(backlog, next), ElementsAre());
}

TEST(Backlog, ALateReaderGetsTheCoverageAtTheHeadAndNotALaterOne) {
  Backlog backlog(2 * kFrameRoom);
  send(backlog, coverage_event(1, Source::tracefs, false));
  send(backlog, coverage_event(2, Source::tracefs, true));
  send(backlog, {.time = 3, .payload = MessageSent{}});
  send(backlog, coverage_event(4, Source::tracefs, false));
  std::uint64_t next = 1;
  const auto frames = read_from(backlog, next);
  ASSERT_THAT(frames, ElementsAre(numbered(0), numbered(3), numbered(4)));
  EXPECT_EQ(frames[0].event, coverage_event(2, Source::tracefs, true));
}

TEST(Backlog, KeepsTheNewestFrameHoweverLarge) {
  Backlog backlog(1);
  send(backlog, {.payload = MessageSent{}});
  send(backlog, {.payload = LogTail{std::string(5000, 'x')}});
  std::uint64_t next = 1;
  EXPECT_THAT(read_from(backlog, next), ElementsAre(numbered(2)));
}

std::vector<Event*> kept_of(std::vector<Event>& events) {
  std::vector<Event*> kept;
  kept.reserve(events.size());
  for (Event& event : events) kept.push_back(&event);
  drop_healthy_pairs(kept);
  std::erase(kept, nullptr);
  return kept;
}

TEST(HealthyPairs, OnlyWhatEndedWellAndExpectsNothingIsDropped) {
  std::vector<Event> events{{.tid = 1, .payload = CmDestroyEntered{}},
                            {.tid = 2, .payload = CmDestroyEntered{}},
                            {.payload = MadPosted{.transaction = 1, .message = Message::req}},
                            {.payload = MadPosted{.transaction = 2, .message = Message::rtu}},
                            {.payload = MadPosted{.transaction = 3, .message = Message::drep}},
                            {.payload = MadCompleted{.transaction = 1}},
                            {.payload = MadCompleted{.transaction = 2}},
                            {.payload = MadCompleted{.transaction = 3, .status = WcStatus::wr_flush_err}},
                            {.tid = 2, .payload = CmDestroyReturned{}}};
  EXPECT_THAT(kept_of(events), ElementsAre(&events[0], &events[2], &events[4], &events[7]));
  EXPECT_TRUE(events[2].as<MadPosted>()->completed);
  EXPECT_FALSE(events[4].as<MadPosted>()->completed);
}

TEST(HealthyPairs, ACompletionOvertakesNoOtherAndCrossesNoLoss) {
  std::vector<Event> events{{.payload = MadPosted{.transaction = 2, .message = Message::req}},
                            {.payload = MadCompleted{.transaction = 1}},
                            {.payload = MadCompleted{.transaction = 2}},
                            {.payload = MadPosted{.transaction = 3, .message = Message::req}},
                            loss_event(0, Source::tracefs, 1, "overflow"),
                            {.payload = MadCompleted{.transaction = 3}}};
  const std::vector<Event> before = events;
  EXPECT_EQ(kept_of(events).size(), before.size());
  EXPECT_EQ(events, before);
}

TEST(HealthyPairs, AClientThatMeetsNoDelayKeepsOnlyItsBirthRequestSuccessAndEnd) {
  const auto of_id = [](Payload what, const char* device = "") {
    return Event{.id = 5, .source = "192.0.2.1:9", .destination = "192.0.2.2:1", .device = device, .payload = what};
  };
  const std::vector<Event> life{{.source = "0.0.0.0:9", .destination = "192.0.2.2:1", .payload = ResolveBegan{}},
                                of_id(IdAttached{}, "hca"),
                                of_id(CmEventRaised{CmEvent::addr_resolved}),
                                of_id(MessageSent{Message::req}),
                                of_id(CmEventRaised{CmEvent::connect_response}),
                                of_id(MessageSent{Message::rtu}),
                                of_id(DisconnectCalled{}),
                                {.payload = MadPosted{.transaction = 1, .message = Message::dreq}},
                                {.payload = MadCompleted{.transaction = 1}},
                                of_id(CmEventRaised{CmEvent::disconnected}),
                                of_id(DisconnectCalled{})};
  std::vector<Event> events = life;
  EXPECT_THAT(kept_of(events), ElementsAre(&events[2], &events[3], &events[5], &events[9]));
  EXPECT_EQ(events[2].device, "hca");

  events = life;
  for (std::size_t i = 0; i < events.size(); ++i) events[i].time = static_cast<Nanos>(i) * kSecond;
  EXPECT_EQ(kept_of(events).size(), life.size());

  events = life;
  events[2].payload = CmEventRaised{CmEvent::addr_error, -110};
  events[3].payload = ResolveReturned{};
  events[5].payload = MessageSent{Message::rej};
  events[9].payload = CmEventRaised{CmEvent::disconnected, -110};
  EXPECT_EQ(kept_of(events).size(), life.size() - 1) << "only the completion is merged";
}

TEST(HealthyPairs, AQpThatIsClosedAndDestroyedEndsAtItsClosingUnlessSomethingComesBetween) {
  const Event closing{.time = 1, .tid = 7, .payload = QpMoved{.qp = 5, .to = QpState::err}};
  const Event command{.time = 2, .tid = 7, .payload = QpMoved{.qp = 5, .to = QpState::err, .setup = {.devx = true}}};
  const Event destroy{.time = 3, .tid = 7, .payload = QpDestroyed{.qp = 5}};
  std::vector<Event> events{closing, command, destroy};
  EXPECT_THAT(kept_of(events), ElementsAre(&events[0], &events[1]));
  EXPECT_EQ(events[0], (Event{.time = 1, .tid = 7, .payload = destroy.payload}));

  for (const Payload& between : std::initializer_list<Payload>{QpEvent{.qp = 5}, QpMoved{.error = EINVAL},
                                                               QpDestroyed{.device_index = 1, .qp = 5}}) {
    events = {closing, {.time = 2, .tid = 7, .payload = between}, destroy};
    EXPECT_EQ(kept_of(events).size(), 3U);
    EXPECT_EQ(events[0], closing);
  }
}

TEST(Backlog, AReaderResumesAtTheNextBatch) {
  Backlog backlog(10'000 * kFrameSize);
  std::uint64_t next = 1;
  for (std::uint64_t sequence = 1; sequence < 100; sequence += 2) {
    for (int i = 0; i < 2; ++i) backlog.append({.device = std::string(sequence, 'x')});
    backlog.close_batch();
    EXPECT_THAT(read_from(backlog, next), ElementsAre(numbered(sequence), numbered(sequence + 1)));
  }
}

TEST(TimeMerger, SortsHoldsBackAndNeverGoesBackwards) {
  TimeMerger merger;
  for (const Nanos time : {10, 40, 20, 30}) merger.add({.time = time});
  EXPECT_THAT(released(merger, 30), ElementsAre(10, 20, 30));
  merger.add({.time = 5});
  EXPECT_THAT(released(merger, 50), ElementsAre(30, 40));
  EXPECT_TRUE(merger.empty());
}

}  // namespace
}  // namespace cmwatch::kernel
