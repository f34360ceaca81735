#include "agent/cli/agent_socket.h"

#include <poll.h>

#include <array>

#include "probes/common/clock.h"
#include "probes/common/files.h"
#include "probes/common/unix_socket.h"

namespace cmwatch {
namespace {

std::string configured_state_dir() try {
  return load_config(std::nullopt).state_dir;
} catch (const UsageError&) {  // an ordinary user may not be allowed to read it
  return {};
}

// Empty if the agent is silent, or turns us away.
std::string read_reply(int agent, Nanos patience) {
  std::string reply;
  std::array<char, 65536> block{};
  for (pollfd ready{agent, POLLIN, 0}; poll(&ready, 1, static_cast<int>(patience / kMillisecond)) > 0;) {
    const ssize_t size = read(agent, block.data(), block.size());
    if (size <= 0) break;
    reply.append(block.data(), static_cast<std::size_t>(size));
  }
  return reply;
}

Result<std::string> ask_at(const std::string& place, AgentPage page, Nanos patience) {
  const Nanos deadline = monotonic_now() + patience;
  // The agent lets only so many of one user's callers wait, and closes on the others.
  for (Nanos left = patience; left > 0; left = deadline - monotonic_now()) {
    auto socket = connect_unix(socket_path(place, page));
    if (!socket && socket.error().code == EACCES && page < AgentPage::evidence)
      socket = connect_unix(socket_path(place, page, true));
    if (!socket && socket.error().code != EAGAIN) return socket.error();
    if (std::string reply = socket ? read_reply(socket->get(), left) : ""; !reply.empty()) return reply;
    poll(nullptr, 0, socket ? 20 : 1);
  }
  return Error{"the agent did not answer; see whether it is stopped, and read its log", ETIMEDOUT};
}

}  // namespace

std::vector<std::string> likely_state_dirs(const std::optional<std::string>& given) {
  if (given) return {*given};
  std::vector<std::string> places{configured_state_dir(), default_state_dir(), kSystemStateDirectory};
  std::erase(places, "");
  return places;
}

std::string state_dir_with(const std::optional<std::string>& given, const std::string& part) {
  const auto places = likely_state_dirs(given);
  for (const std::string& place : places) {
    if (path_exists(place + part)) return place;
  }
  return places.front();
}

Result<std::string> ask_agent(const std::vector<std::string>& state_dirs, AgentPage page, Nanos patience) {
  // The other pages may wait for LTTng, or behind a long list for someone else.
  if (patience == 0) patience = (page == AgentPage::status ? 10 : 30) * kSecond;
  Error error;
  for (const std::string& place : state_dirs) {
    auto reply = ask_at(place, page, patience);
    if (reply || reply.error().code == ETIMEDOUT) return reply;
    error = reply.error();
  }
  return Error{error.message + (error.code == EACCES ? "; run this as root, or as the agent's user"
                                                     : "; start `cmwatch agent`, or give its --state-dir"),
               error.code};
}

}  // namespace cmwatch
