// cmwatch listen: accepts every connection and echoes its messages.
#include <cmwatch/engine.h>
#include <fmt/core.h>

#include <deque>
#include <unordered_map>

#include "agent/cli/commands.h"
#include "agent/cli/engine_loop.h"

namespace cmwatch {
namespace {

// A client that sends without reading is cut off here.
constexpr std::size_t kMaxUnsentEchoes = 1024;

class EchoServer {
 public:
  explicit EchoServer(ListenArguments arguments) : arguments_(std::move(arguments)) {}

  void run() {
    listen();
    while (auto events = loop_.next()) {
      for (engine::Event& event : *events) handle(event);
      if (!listener_) listen_again();
    }
    fmt::print("accepted {}, echoed {}\n", counted(accepted_, "connection"), counted(echoed_, "message"));
  }

 private:
  struct Client {
    engine::Connection connection;
    std::deque<std::string> unsent{};
  };

  void listen() {
    listener_ = loop_.engine().listen(arguments_.host, static_cast<std::uint16_t>(arguments_.port));
    fmt::print("listening on {}\n", listener_.address());
    std::fflush(stdout);
  }

  void listen_again() {
    try {
      listen();
    } catch (const std::exception&) {  // its device is not back yet
    }
  }

  void handle(engine::Event& event) {
    if (event.type == engine::EventType::request) {
      event.request.accept();
      const std::uint64_t id = event.request.id();
      clients_.emplace(id, Client{std::move(event.request)});
    } else if (listener_ && event.id == listener_.id()) {
      fmt::print(stderr, "cmwatch: {}: {}; waiting for it to return\n", listener_.address(), event.reason);
      listener_ = {};
    } else if (const auto client = clients_.find(event.id); client != clients_.end()) {
      if (!serve(client->second, event)) clients_.erase(client);
    }
  }

  // False when the client is done with.
  bool serve(Client& client, engine::Event& event) {
    if (event.failure != engine::Failure::none) {
      fmt::print(stderr, "cmwatch: {}: {}\n", client.connection.info().destination, event.reason);
    }
    if (event.type == engine::EventType::failed || event.type == engine::EventType::disconnected) return false;
    if (event.type == engine::EventType::established) ++accepted_;
    if (event.type == engine::EventType::message) {
      // The peer may be able to send more than it can receive.
      client.unsent.push_back(event.data.substr(0, client.connection.info().inline_send));
    }
    while (!client.unsent.empty() && client.connection.send(client.unsent.front())) {
      client.unsent.pop_front();
      ++echoed_;
    }
    return client.unsent.size() <= kMaxUnsentEchoes;
  }

  ListenArguments arguments_;
  EngineLoop loop_;
  engine::Listener listener_;
  std::unordered_map<std::uint64_t, Client> clients_;
  std::uint64_t accepted_ = 0;
  std::uint64_t echoed_ = 0;
};

}  // namespace

int run_listen(const ListenArguments& arguments) {
  try {
    EchoServer(arguments).run();
  } catch (const std::invalid_argument& error) {
    throw UsageError(error.what());
  }
  return kExitDone;
}

}  // namespace cmwatch
