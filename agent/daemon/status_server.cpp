#include "agent/daemon/status_server.h"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <list>
#include <utility>
#include <vector>

#include "probes/common/clock.h"
#include "probes/common/unix_socket.h"
#include "probes/events/event.h"

namespace cmwatch {
namespace {

constexpr Nanos kTimePerByte = 200;
constexpr std::size_t kMaxForOneUser = 16;
constexpr std::size_t kMaxForAllUsers = 512;

// To all at once, so that those who do not read cost one timeout together.
void send_within(const std::vector<UniqueFd>& clients, std::string_view page, Nanos timeout) {
  const Nanos deadline = monotonic_now() + timeout;
  std::vector<pollfd> rooms(clients.size());
  std::ranges::transform(clients, rooms.begin(), [](const UniqueFd& client) {
    return pollfd{client.get(), POLLOUT, 0};
  });
  std::vector<std::string_view> rests(clients.size(), page);
  for (std::size_t left = clients.size(); left > 0 && monotonic_now() < deadline;) {
    if (poll(rooms.data(), rooms.size(), 100) <= 0) continue;
    for (std::size_t i = 0; i < rooms.size(); ++i) {
      if (rooms[i].revents == 0) continue;
      const ssize_t sent = send(rooms[i].fd, rests[i].data(), rests[i].size(), MSG_NOSIGNAL);
      rests[i].remove_prefix(sent > 0 ? static_cast<std::size_t>(sent) : rests[i].size());
      if (!rests[i].empty()) continue;
      shutdown(std::exchange(rooms[i].fd, -1), SHUT_WR);
      --left;
    }
  }
}

// All that one user has waiting, since one page answers them all.
struct Turn {
  uid_t uid;
  std::vector<UniqueFd> clients{};
};

// Keeps the listener's backlog empty, so that one user's connects cannot fill it.
void admit(int listener, std::list<Turn>& turns) {
  std::size_t waiting = 0;
  for (const Turn& turn : turns) waiting += turn.clients.size();
  for (int i = 0; i < SOMAXCONN; ++i) {
    UniqueFd client = accept_connection(listener);
    if (!client) return;
    if (waiting >= kMaxForAllUsers) continue;
    const uid_t uid = peer_uid(client.get());
    const auto known = std::ranges::find(turns, uid, &Turn::uid);
    Turn& turn = known != turns.end() ? *known : turns.emplace_back(Turn{uid});
    if (turn.clients.size() >= kMaxForOneUser) continue;
    turn.clients.push_back(std::move(client));
    ++waiting;
  }
}

}  // namespace

StatusServer::StatusServer(UniqueFd listener, Page page)
    : listener_(std::move(listener)),
      page_(std::move(page)),
      thread_([this](const std::stop_token& stop) { run(stop); }) {}

StatusServer::~StatusServer() {
  thread_.request_stop();
  shutdown(listener_.get(), SHUT_RDWR);  // wakes the poll
}

void StatusServer::run(const std::stop_token& stop) const {
  std::list<Turn> turns;
  Nanos rest_until = 0;
  while (!stop.stop_requested()) {
    const Nanos rest = std::max<Nanos>(rest_until - monotonic_now(), 0);
    pollfd waiting{listener_.get(), POLLIN, 0};
    poll(&waiting, 1, turns.empty() ? -1 : static_cast<int>(rest / kMillisecond));
    admit(listener_.get(), turns);
    if (turns.empty() || monotonic_now() < rest_until) {
      poll(nullptr, 0, 5);  // a loop of connects must not keep this thread busy
      continue;
    }
    const Nanos began = read_clock(CLOCK_THREAD_CPUTIME_ID);
    const auto [uid, clients] = std::move(turns.front());
    turns.pop_front();
    const std::string page = page_(uid);
    send_within(clients, page, 2 * kSecond + kTimePerByte * std::ssize(page));
    // Any user may ask, and must not keep the counting from its lock.
    rest_until = monotonic_now() + std::max(20 * kMillisecond, 9 * (read_clock(CLOCK_THREAD_CPUTIME_ID) - began));
  }
}

}  // namespace cmwatch
