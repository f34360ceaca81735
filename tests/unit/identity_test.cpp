// The table of ids against a simple model of the kernel. RC_PARAMS="seed=N" tries another seed.
#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include "agent/model/anomaly_catalog.h"
#include "tests/unit/choices.h"
#include "tests/unit/stories.h"

namespace cmwatch {
namespace {

void dump(RecordedAnalysis& run, double second, const std::vector<Event>& listed, bool exclusive = false) {
  run.feed(about_device(second, InventoryBegan{}));
  for (Event event : listed) {
    event.time = seconds(second);
    event.origin = Origin::netlink;
    run.feed(event);
  }
  run.feed(about_device(second, InventoryEnded{exclusive}));
  run.feed(tick(second + 3));
}

// Clients on two devices that draw on three address pairs and reuse their numbers at once.
class Kernel {
 public:
  struct Id {
    std::string device;
    std::uint64_t number;
    int pair;
    std::uint32_t qp;
    IdState state = IdState::connecting;
  };

  Kernel() { start_agent(); }

  void step() {
    now_ += 0.01;
    const int choice = below(10);
    if (choice < 4 || ids_.empty()) return connect();
    const auto id = ids_.begin() + below(ids_.size());
    if (id->state == IdState::connecting && choice < 8) {
      const bool accepted = choice < 7;
      tell(*id, accepted ? Payload(MessageSent{Message::rtu}) : CmEventRaised{CmEvent::rejected, 28});
      id->state = accepted ? IdState::established : IdState::closed;
      count(accepted ? Outcome::established : Outcome::rejected);
    } else {
      if (id->state == IdState::connecting) count(Outcome::abandoned);
      tell(*id, IdDestroyed{});
      ids_.erase(id);
    }
  }

  // What happens meanwhile is lost, and netlink is then asked twice.
  void gap(bool agent_restarts) {
    blind_ = true;
    for (int left = below(6); left > 0; --left) step();
    blind_ = false;
    if (agent_restarts) start_agent();
    run_->feed(loss_event(seconds(now_), Source::tracefs, 0, "test"));
    std::vector<Event> listed;
    listed.reserve(ids_.size());
    for (const Id& id : ids_) listed.push_back(event_of(id, IdListed{id.state, false, id.qp}));
    for (int turn = 0; turn < 2; ++turn) {
      dump(*run_, now_ += 1, listed);
      now_ += 3;
    }
  }

  void check() const {
    const MetricSet metrics = run_->analyzer.snapshot().metrics;
    for (const char* device : {"a", "b"}) {
      for (const IdState state : {IdState::connecting, IdState::established}) {
        const auto alive = std::count_if(ids_.begin(), ids_.end(),
                                         [&](const Id& id) { return id.device == device && id.state == state; });
        RC_ASSERT(metrics.sum(Metric::connections, {device, state}) == alive);
      }
    }
    for (const Outcome outcome : all<Outcome>())
      RC_ASSERT(metrics.sum(Metric::connects, {kAnyLabel, kAnyLabel, outcome}) == seen_[number(outcome)]);
  }

 private:
  void start_agent() {
    run_.emplace();
    run_->up(Source::tracefs);
    seen_ = {};
  }

  void connect() {
    Id id{below(2) == 0 ? "a" : "b", 0, below(3), ++qps_};
    while (std::any_of(ids_.begin(), ids_.end(),
                       [&](const Id& other) { return other.device == id.device && other.number == id.number; }))
      ++id.number;
    for (const Payload& what : {Payload(IdAttached{}), Payload(CmEventRaised{CmEvent::addr_resolved}),
                                Payload(MessageSent{Message::req, id.qp})})
      tell(id, what);
    ids_.push_back(id);
  }

  Event event_of(const Id& id, const Payload& what) const {
    Event event = from_kernel(now_, id.number, what);
    event.source = (id.device == "a" ? "192.0.2.1:" : "198.51.100.1:") + std::to_string(1021 + id.pair);
    event.device = event.is<IdAttached>() || event.is<IdListed>() ? id.device : "";
    return event;
  }

  void tell(const Id& id, const Payload& what) {
    if (!blind_) run_->feed(event_of(id, what));
  }
  void count(Outcome outcome) { seen_[number(outcome)] += blind_ ? 0 : 1; }

  std::optional<RecordedAnalysis> run_;
  std::vector<Id> ids_;
  std::array<int, kNames<Outcome>.size()> seen_{};
  std::uint32_t qps_ = 0;
  double now_ = 1;
  bool blind_ = false;
};

RC_GTEST_PROP(Identity, FollowsTheKernelThroughSharedPairsReusedNumbersGapsAndRestarts, ()) {
  Kernel kernel;
  for (int left = below(80); left > 0; --left) {
    if (below(15) == 0) kernel.gap(below(3) == 0);
    kernel.step();
  }
  kernel.check();
}

TEST(Identity, AnIdGoesOnlyWhenTwoDumpsThatCoverItsDeviceLackIt) {
  RecordedAnalysis run;
  run.up(Source::tracefs);
  connect_in_kernel(run, 1, 1);
  for (const int second : {10, 20, 30}) dump(run, second, {}, true);
  const Event device = about_device(0, DeviceListed{1});
  dump(run, 40, {device}, true);
  EXPECT_EQ(run.sum(Metric::connections), 1);
  dump(run, 50, {device}, true);
  EXPECT_EQ(run.sum(Metric::connections), 0);
}

TEST(Identity, AConnectionWithoutAQpSurvivesAGap) {
  RecordedAnalysis run;
  run.up(Source::tracefs);
  connect_in_kernel(run, 1, 1);
  request_in_kernel(run, 1, 2);
  run.feed(coverage_event(seconds(2), Source::tracefs, false));
  const IdListed unclear{IdState::connecting, true};
  for (const int second : {3, 6, 9}) dump(run, second, {from_kernel(0, 1, unclear), from_kernel(0, 2, unclear)});
  run.up(Source::tracefs, 0, seconds(15));
  dump(run, 20, {from_kernel(0, 1, unclear), from_kernel(0, 2, unclear)});
  EXPECT_EQ(run.sum(Metric::connections, {"hca", IdState::established}), 1);
  EXPECT_EQ(run.sum(Metric::connections, {"hca", IdState::connecting}), 1);
  EXPECT_TRUE(run.of_kind(FindingKind::connect_stalled).empty());  // it may have been established meanwhile
  run.feed(from_kernel(30, 2, CmEventRaised{CmEvent::unreachable, -ETIMEDOUT}));
  EXPECT_EQ(run.sum(Metric::connects), 2);
}

TEST(Identity, ADisconnectCountsThoughTheDumpAfterAGapOvertakesIt) {
  RecordedAnalysis run;
  run.up(Source::tracefs);
  connect_in_kernel(run, 1, 1);
  connect_in_kernel(run, 1, 2);
  run.feed(loss_event(seconds(2), Source::tracefs, 0, "test"));
  for (const int id : {1, 2}) {
    Event listed = from_kernel(4, id, IdListed{IdState::closed});
    listed.origin = Origin::netlink;
    run.feed(listed);
  }
  run.feed(from_kernel(3.9, 1, CmEventRaised{CmEvent::disconnected}));
  run.feed(tick(7));
  EXPECT_EQ(run.sum(Metric::disconnects), 1);  // the other ended in the gap
  EXPECT_EQ(run.sum(Metric::connections), 0);
}

TEST(Identity, AnIdThatADumpLeftUnclearIsEstablishedByItsLastStep) {
  for (const Payload& step : {Payload(MessageSent{Message::rtu}), Payload(CmEventRaised{CmEvent::established})}) {
    RecordedAnalysis run;
    run.up(Source::tracefs);
    run.feed(loss_event(seconds(2), Source::tracefs, 0, "test"));
    dump(run, 3, {from_kernel(0, 1, IdListed{IdState::connecting, true})});
    run.feed(from_kernel(20, 1, step));
    EXPECT_EQ(run.sum(Metric::connections, {"hca", IdState::established}), 1);
    EXPECT_EQ(run.sum(Metric::connects), 1);
  }
}

TEST(Identity, TwinsOnTwoDevicesAreBothKeptAndCalledAmbiguous) {
  RecordedAnalysis run;
  run.up(Source::tracefs);
  for (const char* device : {"a", "b"}) {
    for (Event event : {from_kernel(1, 1, IdAttached{}), from_kernel(1, 1, CmEventRaised{CmEvent::addr_resolved}),
                        from_kernel(1, 1, MessageSent{Message::req})}) {
      event.device = event.is<IdAttached>() ? device : "";
      run.feed(event);
    }
  }
  EXPECT_EQ(run.sum(Metric::connections), 2);
  EXPECT_EQ(run.sum(Metric::connects), 0);
  EXPECT_EQ(run.sum(Metric::anomalies, {Anomaly::id_ambiguous}), 1);
}

TEST(Identity, ARenamedDeviceIsOneDevice) {
  RecordedAnalysis run;
  run.up(Source::tracefs);
  for (const char* device : {"old", "new"}) {
    Event listener = about_device(0, IdListed{IdState::listening}, device);
    listener.source = "0.0.0.0:1";
    run.feed(about_device(1, CmCounter{1, CounterGroup::cm_tx_msgs, Message::req, 5}, device));
    dump(run, 1, {about_device(0, DeviceListed{4}, device), listener});
  }
  EXPECT_EQ(run.analyzer.snapshot().metrics.sum(Metric::connections, {"new"}), 1);
  EXPECT_EQ(run.sum(Metric::connections), 1);
  EXPECT_EQ(run.sum(Metric::messages_sent), 5);
}

}  // namespace
}  // namespace cmwatch
