// Both ends of one connection in one loop. Build it with:
//   c++ -std=c++20 hello.cpp $(pkg-config --cflags --libs cmwatch-engine)
#include <cmwatch/engine.h>

#include <iostream>

using namespace cmwatch::engine;
using namespace std::chrono_literals;

int main(int argc, char** argv) try {
  if (argc != 2) {
    std::cerr << "usage: hello ADDRESS (of one of this host's RDMA devices)\n";
    return 2;
  }
  Engine engine;
  const Listener listener = engine.listen(argv[1], 0);
  Connection client = engine.connect(argv[1], listener.port(), {}, {.timeout = 10s});
  Connection server;

  for (int open_ends = 2; open_ends > 0;) {
    for (Event& event : engine.poll(1s)) {
      if (event.failure != Failure::none) {
        std::cerr << event.reason << '\n';
        return 1;
      }
      if (event.type == EventType::request) {
        server = std::move(event.request);
        server.accept();
      } else if (event.type == EventType::established && event.id == client.id()) {
        client.send("hello");
      } else if (event.type == EventType::message) {
        std::cout << "received " << event.data << " on " << server.info().device << '\n';
        server.disconnect();
      } else if (event.type == EventType::disconnected) {
        --open_ends;
      }
    }
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
