// Uses the engine through its public header, with both ends of each connection in this process.
#include <cmwatch/engine.h>

#include <algorithm>
#include <deque>
#include <thread>

#include "tests/lab/programs/raw_cm.h"

namespace {

using namespace cmwatch::engine;
using namespace std::chrono_literals;
using scenario::say;
using scenario::Target;

struct Pair {
  Connection client;
  Connection server;
};

class Loop {
 public:
  Engine engine;

  // The oldest event of this type, and of this id if one is given.
  Event await(EventType type, std::uint64_t id = 0) {
    const auto deadline = std::chrono::steady_clock::now() + 60s;
    while (true) {
      const auto found = std::find_if(unread_.begin(), unread_.end(), [&](const Event& event) {
        return event.type == type && (id == 0 || event.id == id);
      });
      if (found != unread_.end()) {
        Event event = std::move(*found);
        unread_.erase(found);
        return event;
      }
      CHECK(std::chrono::steady_clock::now() < deadline);
      for (Event& event : engine.poll(1s)) unread_.push_back(std::move(event));
    }
  }

  Pair connect(const Target& target, const Settings& client = {}, const Settings& server = {},
               const Budget& budget = {}) {
    Pair pair{engine.connect(target.address, target.port, client, budget), await(EventType::request).request};
    pair.server.accept(server);
    CHECK(await(EventType::established, pair.client.id()).context == client.context);
    CHECK(await(EventType::established, pair.server.id()).context == server.context);
    return pair;
  }

  void disconnect(Pair& pair) {
    pair.client.disconnect();
    CHECK(await(EventType::disconnected, pair.client.id()).failure == Failure::none);
    CHECK(await(EventType::disconnected, pair.server.id()).failure == Failure::none);
  }

 private:
  std::deque<Event> unread_;
};

template <typename Action>
bool is_refused(Action action) {
  try {
    action();
  } catch (const std::invalid_argument&) {
    return true;
  }
  return false;
}

void messages(const Target& target) {
  Loop loop;
  const Listener listener = loop.engine.listen(target.address, target.port);
  Pair pair = loop.connect(
      target,
      {.context = 7, .private_data = "top secret", .inline_send = 8192, .inline_receive = 2048, .queue_depth = 4},
      {.context = 9, .private_data = "welcome", .inline_send = 4096, .inline_receive = 16384},
      {.cm_retries = 3, .try_kernel_option = true});
  CHECK(pair.server.info().peer_private_data.starts_with("top secret"));
  CHECK(pair.client.info().peer_private_data.starts_with("welcome"));
  CHECK(pair.client.info().inline_send == 8192 && pair.client.info().inline_receive == 2048);
  CHECK(pair.server.info().inline_send == 2048 && pair.server.info().inline_receive == 8192);
  CHECK(is_refused([&] { pair.server.send(std::string(2049, 'x')); }));

  const auto numbered = [](int i) { return std::string(std::size_t{128} * i, static_cast<char>(i)); };
  for (int i = 0; i <= 64; ++i) {
    while (!pair.client.send(numbered(i))) loop.await(EventType::writable, pair.client.id());
  }
  for (int i = 0; i <= 64; ++i) CHECK(loop.await(EventType::message, pair.server.id()).data == numbered(i));
  CHECK(pair.server.send("last words"));
  pair.server.disconnect();
  CHECK(loop.await(EventType::message, pair.client.id()).data == "last words");
  loop.disconnect(pair);
  CHECK(!pair.client.send("too late"));
}

void foreign_private_data(const Target& target) {
  Loop loop;
  const Listener listener = loop.engine.listen(target.address, target.port);
  Pair pair = loop.connect(target, {.private_data = "another protocol", .negotiate_inline = false});
  CHECK(pair.server.info().inline_send == 1024 && pair.server.info().inline_receive == 1024);
  CHECK(pair.server.info().peer_private_data.starts_with("another protocol"));
  loop.disconnect(pair);
}

void refusal(const Target& target) {
  Loop loop;
  CHECK(is_refused([&] { loop.engine.connect(target.address, target.port, {}, {.cm_retries = 16}); }));
  CHECK(is_refused([&] { loop.engine.connect(target.address, target.port, {.private_data = std::string(49, 'x')}); }));
  CHECK(is_refused([&] { loop.engine.connect(target.address, target.port, {.inline_send = 1500}); }));
  const Listener listener = loop.engine.listen(target.address, target.port);
  const Connection client = loop.engine.connect(target.address, target.port);
  loop.await(EventType::request).request.reject("go away");
  const Event failure = loop.await(EventType::failed, client.id());
  CHECK(failure.failure == Failure::rejected && failure.status == 28 && failure.data.starts_with("go away"));
}

void qp_event(const Target& target) {
  Loop loop;
  const Listener listener = loop.engine.listen(target.address, target.port);
  Pair pair = loop.connect(target);
  raw_cm::start_draining(pair.client.native_qp());
  pair.client.send("held");
  CHECK(loop.await(EventType::qp_event, pair.client.id()).status == IBV_EVENT_SQ_DRAINED);
  loop.disconnect(pair);
}

// Soft-RoCE numbers QPs in sequence, so a raw id can claim the number that the engine's next request will carry.
void stale(const Target& target) {
  Loop loop;
  const Listener listener = loop.engine.listen(target.address, target.port);
  Pair first = loop.connect(target);
  rdma_event_channel* channel = raw_cm::new_channel();
  rdma_cm_id* ghost = raw_cm::resolved(channel, target);
  rdma_conn_param claim{};
  claim.qp_num = first.server.native_qp()->qp_num + 2;  // the ghost's server takes the one between
  CHECK(rdma_connect(ghost, &claim) == 0);
  Connection haunted = loop.await(EventType::request).request;
  haunted.accept();
  raw_cm::expect(channel, RDMA_CM_EVENT_CONNECT_RESPONSE);
  CHECK(rdma_establish(ghost) == 0);
  loop.await(EventType::established, haunted.id());

  Pair second = loop.connect(target);
  CHECK(second.client.native_qp()->qp_num > claim.qp_num);
  raw_cm::expect(channel, RDMA_CM_EVENT_DISCONNECTED);
  raw_cm::destroy(ghost);
  loop.await(EventType::disconnected, haunted.id());
  loop.disconnect(first);
  loop.disconnect(second);
}

void threads(const Target& target) {
  constexpr std::size_t kThreads = 8;
  constexpr std::size_t kEach = 8;
  Loop loop;
  const Listener listener = loop.engine.listen(target.address, target.port);
  std::vector<Connection> clients(kThreads * kEach);
  std::vector<Connection> servers;
  std::vector<std::jthread> callers;
  for (std::size_t first = 0; first < clients.size(); first += kEach) {
    callers.emplace_back([&, first] {
      for (std::size_t i = first; i < first + kEach; ++i) clients[i] = loop.engine.connect(target.address, target.port);
    });
  }
  while (servers.size() < clients.size()) servers.emplace_back(loop.await(EventType::request).request).accept();
  for (std::size_t i = 0; i < 2 * clients.size(); ++i) loop.await(EventType::established);
  callers.clear();
  for (Connection& client : clients) callers.emplace_back([&client] { client.disconnect(); });
  for (std::size_t i = 0; i < 2 * clients.size(); ++i) CHECK(loop.await(EventType::disconnected).status == 0);
}

void removal(const Target& target) {
  Loop loop;
  const Listener listener = loop.engine.listen("", target.port);
  const Pair before = loop.connect(target);
  say("connected");
  // The kernel tells the ends in turn, and the first one's disconnect request can reach the second before it does.
  const Failure client = loop.await(EventType::disconnected, before.client.id()).failure;
  const Failure server = loop.await(EventType::disconnected, before.server.id()).failure;
  CHECK(client == Failure::device_removed || server == Failure::device_removed);
  // The test closes our input when the device is back. Until then the engine has to keep running, to let go of it.
  std::atomic<bool> back{false};
  const std::jthread reader([&back] { back = std::getchar() == EOF; });
  while (!back) loop.engine.poll(100ms);
  Pair after = loop.connect(target);
  CHECK(after.client.send("again"));
  CHECK(loop.await(EventType::message, after.server.id()).data == "again");
  loop.disconnect(after);
}

}  // namespace

int main(int argc, char** argv) try {
  return scenario::run(argc, argv,
                       {{"messages", messages},
                        {"foreign-private-data", foreign_private_data},
                        {"refusal", refusal},
                        {"qp-event", qp_event},
                        {"stale", stale},
                        {"threads", threads},
                        {"removal", removal}});
} catch (const std::exception& error) {
  scenario::fail(__LINE__, error.what());
}
