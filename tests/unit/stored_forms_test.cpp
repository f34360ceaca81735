// The probe's socket and the checkpoints, against what release 0.1.0 wrote.
#include <gtest/gtest.h>

#include "agent/sources/checkpoint.h"
#include "probes/common/files.h"
#include "probes/events/stored_event.h"
#include "probes/events/wire.h"
#include "tests/unit/file_tree.h"

namespace cmwatch {
namespace {

std::string data(const std::string& file) { return read_file(CMWATCH_TEST_DATA "/" + file).or_throw(); }

std::vector<Event> through_socket(std::span<const Event> events) {
  wire::Decoder decoder;
  decoder.feed(wire::encode_greeting(77));
  std::vector<Event> read;
  while (!events.empty()) {
    decoder.feed(wire::encode_batch(read.size() + 1, events));
    while (const wire::Frame* frame = decoder.next()) {
      read.push_back(frame->event);
      EXPECT_EQ(frame->sequence, read.size());
    }
  }
  return read;
}

TEST(Socket, EachReleasedFrameMeansWhatItMeant) {
  const std::vector<Payload> meant{
      AttemptBegan{Side::passive},
      StepDone{Step::route_resolved, 21},
      AttemptEnded{Outcome::unreachable, Side::passive, -110, 22, true},
      ConnectionEnded{Ending::timeout, -110},
      ToldOfRemoval{},
      QpEvent{AsyncEvent::qp_access_err, 23},
      PortEvent{AsyncEvent::port_err, 2},
      InlineSizes{1024, 4096},
      CallReturned{Call::create_qp, 12, 24, 25, 3},
      DestroyBegan{CmState::established},
      DestroyTimedOut{CmState::dreq_sent, Cause::unacked_events, 26, CmEvent::established, 27},
      DestroyEnded{28},
      IdAttached{},
      CmEventRaised{CmEvent::rejected, 28},
      CmEventHandled{CmEvent::connect_request, -12},
      MessageSent{Message::rep},
      RejectSent{12},
      RefusalStep{Refusal::stale_reply},
      KernelQpCreated{-22},
      KernelQpOwner{"nvme_rdma"},
      DisconnectCalled{},
      IdDestroyed{},
      CmDestroyEntered{},
      CmDestroyTimedOut{13, CmState::req_sent, "a\nb\n"},
      CmDestroyReturned{},
      DeviceAdded{},
      DeviceRemoved{},
      RpcTransport{"connect", -107},
      RemovalHeld{29, "app[11]"},
      LoggedTimeout{13, std::nullopt},
      LoggedSuppression{30},
      LoggedHungTask{31, "rpcrdma", "c\n"},
      Unused{},
      LoggedRemoval{"rpcrdma"},
      LogTail{"d\n"},
      InventoryBegan{},
      IdListed{IdState::established},
      InventoryEnded{},
      DeviceSeen{true, "22.39"},
      CmCounter{2, CounterGroup::cm_tx_retries, Message::dreq, 32},
      Coverage{Source::kprobe, true, 5, "why"},
      Loss{Source::tracefs, 33, "full"},
      ProcessExited{},
      Tick{}};
  wire::Decoder decoder;
  decoder.feed(data("golden/socket-v1.bin"));
  std::vector<Event> events;
  for (const Payload& payload : meant) {
    const wire::Frame* frame = decoder.next();
    ASSERT_NE(frame, nullptr);
    EXPECT_TRUE(frame->event.payload == payload) << name(payload.kind());
    events.push_back(frame->event);
  }
  EXPECT_EQ(decoder.next(), nullptr);
  EXPECT_TRUE(through_socket(events) == events);
}

TEST(Socket, CarriesEachKindOfAddressAndSetupInBatches) {
  std::vector<Event> events;
  for (std::uint8_t i = 0; i < 200; ++i) {
    const QpSetup setup{4096, static_cast<std::uint8_t>(255 - i), GidType::v2, i % 2 == 0, i, 0};
    events.push_back({.origin = Origin::kprobe,
                      .uid = i,
                      .source = i % 2 == 0 ? "192.0.2.1" : "[2001:db8::1]:7471",
                      .destination = "lid-" + std::to_string(i),
                      .workload = std::string(i, 'w'),
                      .payload = QpMoved{.qp = i, .setup = i % 3 == 0 ? QpSetup{} : setup}});
  }
  EXPECT_TRUE(through_socket(events) == events);
}

TEST(Socket, ALaterVersionSaysWhatToDo) {
  std::string greeting = wire::encode_greeting(1);
  greeting[4] = wire::kVersion + 1;
  wire::Decoder decoder;
  decoder.feed(greeting);
  EXPECT_EQ(decoder.next(), nullptr);
  EXPECT_TRUE(contains(decoder.error(), "restart the agent"));
}

TEST(Socket, SurvivesAnySplit) {
  const Event sent{.time = 5, .origin = Origin::tracefs, .tid = 3, .source = "a", .payload = LogTail{"b\n"}};
  wire::Decoder decoder;
  std::vector<wire::Frame> frames;
  for (const char byte : wire::encode_greeting(9) + wire::encode(4, sent)) {
    decoder.feed({&byte, 1});
    if (auto frame = decoder.next()) frames.push_back(*frame);
  }
  ASSERT_EQ(frames.size(), 1U);
  EXPECT_EQ(frames[0].sequence, 4U);
  EXPECT_TRUE(frames[0].event == sent);
}

TEST(StoredRecord, IsValidated) {
  Event event;
  ASSERT_TRUE(v1::lift(v1::Record{.kind = number(Kind::destroy_timeout), .value = INT64_MIN}, event));
  EXPECT_EQ(event.as<DestroyTimedOut>()->waited, -kLongestDuration);  // or a time minus it overflows
  ASSERT_TRUE(v1::lift(v1::Record{.kind = number(Kind::connect), .code = 200}, event));
  EXPECT_TRUE(event.is<Malformed>());
  ASSERT_TRUE(v1::lift(v1::Record{.kind = 250}, event));
  EXPECT_TRUE(event.is<Tick>());
  EXPECT_FALSE(v1::lift({.origin = 99}, event));
}

TEST(StoredRecord, NamesItsFieldsForAPerson) {
  v1::Description text;
  v1::describe({.payload = CmEventRaised{CmEvent::rejected, 8}}, text);
  EXPECT_STREQ(text.data(), "type=rejected status=8");
}

TEST(Checkpoints, OfVersion1Open) {
  FileTree directory;
  for (const std::string file :
       {"checkpoint-kernel.json", "checkpoint-lttng.json", "checkpoint-connections.json", "checkpoint-qps.json"}) {
    std::string text = data("checkpoint-v1/" + file);
    directory.write(file, text.replace(text.find("BOOT"), 4, read_line("/proc/sys/kernel/random/boot_id")));
  }
  const ProbeCursor cursor = load_probe_checkpoint(directory.path()).or_throw();
  EXPECT_EQ(cursor.instance, 4503599627370001U);
  EXPECT_EQ(cursor.sequence, 62000U);
  const LttngCheckpoint lttng = load_lttng_checkpoint(directory.path()).or_throw();
  EXPECT_TRUE(lttng.recording);
  EXPECT_EQ(lttng.processes, (std::set<ProcessKey>{{4026532175, 45}}));
  EXPECT_EQ(lttng.positions.size(), 4U);
  EXPECT_TRUE(load_connections_checkpoint(directory.path()).or_throw().established.empty());
  EXPECT_EQ(load_qp_checkpoint(directory.path()).or_throw(), (QpCheckpoint{{0, 1}}));
}

}  // namespace
}  // namespace cmwatch
