// What `cmtime` does, through the engine: makes so many connections at once, then ends them. The client prints the
// seconds from its first connect until the last id is destroyed.
#include <cmwatch/engine.h>

#include <iostream>
#include <unordered_map>

namespace {

using namespace cmwatch::engine;
using namespace std::chrono_literals;

[[noreturn]] void serve(std::uint16_t port, const Settings& settings) {
  Engine engine;
  const Listener listener = engine.listen("", port);
  std::unordered_map<std::uint64_t, Connection> connections;
  for (;;) {
    for (Event& event : engine.poll(1s)) {
      if (event.type == EventType::request) {
        event.request.accept(settings);
        const std::uint64_t id = event.request.id();
        connections.emplace(id, std::move(event.request));
      } else if (event.type == EventType::disconnected) {
        connections.erase(event.id);
      }
    }
  }
}

void await(Engine& engine, EventType type, std::size_t count) {
  while (count > 0) {
    for (const Event& event : engine.poll(1s)) {
      if (event.failure != Failure::none) throw std::runtime_error(event.reason);
      if (event.type == type) --count;
    }
  }
}

void connect_and_disconnect(Engine& engine, const std::string& host, std::uint16_t port, const Settings& settings,
                            std::size_t count) {
  std::vector<Connection> connections(count);
  for (Connection& connection : connections) connection = engine.connect(host, port, settings, {.timeout = 60s});
  await(engine, EventType::established, count);
  for (Connection& connection : connections) connection.disconnect();
  await(engine, EventType::disconnected, count);
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3 && argc != 5) {
    std::cerr << "usage: engine_rate PORT QUEUE_DEPTH [SERVER CONNECTIONS]\n";
    return 2;
  }
  const auto port = static_cast<std::uint16_t>(std::stoul(argv[1]));
  const Settings settings{.queue_depth = static_cast<std::uint32_t>(std::stoul(argv[2]))};
  if (argc == 3) serve(port, settings);
  std::optional<Engine> engine(std::in_place);
  const auto start = std::chrono::steady_clock::now();
  connect_and_disconnect(*engine, argv[3], port, settings, std::stoul(argv[4]));
  engine.reset();
  std::cout << std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() << '\n';
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
