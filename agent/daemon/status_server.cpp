#include "agent/daemon/status_server.h"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <deque>
#include <utility>
#include <vector>

#include "probes/common/clock.h"
#include "probes/common/unix_socket.h"
#include "probes/events/event.h"

namespace cmwatch {
namespace {

constexpr Nanos kTimePerByte = 200;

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

// Keeps the listener's backlog empty, so that one user's connects cannot fill it.
class LastOrders {
 public:
  explicit LastOrders(int listener) : listener_(listener) {}

  void admit() {
    for (int i = 0; i < SOMAXCONN; ++i) {
      UniqueFd client = accept_connection(listener_);
      if (!client) return;
      const uid_t uid = peer_uid(client.get());
      const auto ahead = std::ranges::count(waiting_, uid, &Client::uid);
      if (ahead < kMaxForOneUser && waiting_.size() < kMaxWaiting) waiting_.push_back({uid, std::move(client)});
    }
  }

  bool empty() const { return waiting_.empty(); }
  // All that one user has waiting, since one page answers them all.
  std::pair<uid_t, std::vector<UniqueFd>> next() {
    const uid_t uid = waiting_.front().uid;
    std::vector<UniqueFd> sockets;
    for (Client& client : waiting_) {
      if (client.uid == uid) sockets.push_back(std::move(client.socket));
    }
    std::erase_if(waiting_, [&](const Client& client) { return client.uid == uid; });
    return {uid, std::move(sockets)};
  }

 private:
  struct Client {
    uid_t uid;
    UniqueFd socket;
  };

  static constexpr std::ptrdiff_t kMaxForOneUser = 16;
  static constexpr std::size_t kMaxWaiting = 512;

  int listener_;
  std::deque<Client> waiting_;
};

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
  LastOrders turns(listener_.get());
  Nanos rest_until = 0;
  while (!stop.stop_requested()) {
    const Nanos rest = std::max<Nanos>(rest_until - monotonic_now(), 0);
    pollfd waiting{listener_.get(), POLLIN, 0};
    poll(&waiting, 1, turns.empty() ? -1 : static_cast<int>(rest / kMillisecond));
    turns.admit();
    if (turns.empty() || monotonic_now() < rest_until) {
      poll(nullptr, 0, 5);  // a loop of connects must not keep this thread busy
      continue;
    }
    const Nanos began = read_clock(CLOCK_THREAD_CPUTIME_ID);
    const auto [uid, clients] = turns.next();
    const std::string page = page_(uid);
    send_within(clients, page, 2 * kSecond + kTimePerByte * std::ssize(page));
    // Any user may ask, and must not keep the counting from its lock.
    rest_until = monotonic_now() + std::max(20 * kMillisecond, 9 * (read_clock(CLOCK_THREAD_CPUTIME_ID) - began));
  }
}

}  // namespace cmwatch
