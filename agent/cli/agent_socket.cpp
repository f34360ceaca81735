#include "agent/cli/agent_socket.h"

#include <poll.h>

#include <array>

#include "probes/common/unix_socket.h"

namespace cmwatch {
namespace {

std::string configured_state_dir() {
  try {
    return load_config(std::nullopt).state_dir;
  } catch (const UsageError&) {  // an ordinary user may not be allowed to read it
    return {};
  }
}

// Another user may be filling the backlog.
Result<UniqueFd> connect_in_turn(const std::string& path) {
  auto socket = connect_unix(path);
  for (int tries = 0; !socket && socket.error().code == EAGAIN && tries < 5000; ++tries) {
    poll(nullptr, 0, 1);
    socket = connect_unix(path);
  }
  return socket;
}

Result<std::string> read_reply(int agent, AgentPage page, Nanos patience) {
  // The other pages may wait for LTTng, or behind a long list for someone else.
  const int patience_ms = patience != 0               ? static_cast<int>(patience / kMillisecond)
                          : page == AgentPage::status ? 10'000
                                                      : 30'000;
  std::string reply;
  std::array<char, 65536> block{};
  for (pollfd ready{agent, POLLIN, 0}; poll(&ready, 1, patience_ms) > 0;) {
    const ssize_t size = read(agent, block.data(), block.size());
    if (size <= 0) break;
    reply.append(block.data(), static_cast<std::size_t>(size));
  }
  if (reply.empty()) return Error{"the agent did not answer; see whether it is stopped, and read its log"};
  return reply;
}

}  // namespace

std::vector<std::string> likely_state_dirs(const std::optional<std::string>& given) {
  if (given) return {*given};
  std::vector<std::string> places{configured_state_dir(), default_state_dir(), kSystemStateDirectory};
  std::erase(places, "");
  return places;
}

Result<std::string> ask_agent(const std::vector<std::string>& state_dirs, AgentPage page, Nanos patience) {
  Error error;
  for (const std::string& place : state_dirs) {
    auto socket = connect_unix(socket_path(place, page));
    if (!socket && socket.error().code == EACCES && page < AgentPage::evidence)
      socket = connect_in_turn(socket_path(place, page, true));
    if (socket) return read_reply(socket->get(), page, patience);
    error = socket.error();
  }
  return Error{error.message + (error.code == EACCES ? "; run this as root, or as the agent's user"
                                                     : "; start `cmwatch agent`, or give its --state-dir"),
               error.code};
}

}  // namespace cmwatch
