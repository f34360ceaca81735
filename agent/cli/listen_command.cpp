// cmwatch listen: accepts every connection and echoes its messages.
#include "agent/cli/commands.h"
#include "agent/cli/engine_loop.h"
#include "agent/prober/echo_server.h"

namespace cmwatch {
namespace {

void listen(prober::EchoServer& server, const ListenArguments& arguments) {
  server.listen(arguments.host, static_cast<std::uint16_t>(arguments.port));
  fmt::print("listening on {}\n", server.address());
  std::fflush(stdout);
}

}  // namespace

int run_listen(const ListenArguments& arguments) try {
  EngineLoop loop;
  prober::EchoServer server(loop.engine(), {});
  listen(server, arguments);
  while (auto events = loop.next()) {
    for (engine::Event& event : *events) {
      if (const auto problem = server.handle(event)) fmt::print(stderr, "cmwatch: {}\n", *problem);
    }
    try {
      if (!server.listening()) listen(server, arguments);
    } catch (const std::exception&) {  // its device is not back yet
    }
  }
  fmt::print("accepted {}, echoed {}\n", counted(server.counts().accepted, "connection"),
             counted(server.counts().echoed, "message"));
  return kExitDone;
} catch (const std::invalid_argument& error) {
  throw UsageError(error.what());
}

}  // namespace cmwatch
