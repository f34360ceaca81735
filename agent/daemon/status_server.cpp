#include "agent/daemon/status_server.h"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <deque>

#include "probes/common/clock.h"
#include "probes/common/unix_socket.h"
#include "probes/events/event.h"

namespace cmwatch {
namespace {

constexpr Nanos kTimePerByte = 200;

void send_within(int client, std::string_view bytes, Nanos timeout) {
  const Nanos deadline = monotonic_now() + timeout;
  for (pollfd room{client, POLLOUT, 0}; !bytes.empty() && monotonic_now() < deadline;) {
    if (poll(&room, 1, 100) <= 0) continue;
    const ssize_t sent = send(client, bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (sent <= 0) return;
    bytes.remove_prefix(static_cast<std::size_t>(sent));
  }
}

// Keeps the listener's backlog empty, so that one user's connects cannot fill it.
class Turns {
 public:
  explicit Turns(int listener) : listener_(listener) {}

  void admit() {
    for (int i = 0; i < SOMAXCONN; ++i) {
      UniqueFd client = accept_connection(listener_);
      if (!client) return;
      const uid_t uid = peer_uid(client.get());
      const auto ahead = std::ranges::count(waiting_, uid, &Client::uid);
      if (ahead < kMaxForOneUser && waiting_.size() < kMaxWaiting) waiting_.push_back({uid, std::move(client)});
    }
  }

  struct Client {
    uid_t uid;
    UniqueFd socket;
  };

  bool empty() const { return waiting_.empty(); }
  Client next() {
    Client first = std::move(waiting_.front());
    waiting_.pop_front();
    std::stable_partition(waiting_.begin(), waiting_.end(),
                          [&](const Client& other) { return other.uid != first.uid; });
    return first;
  }

 private:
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
  Turns turns(listener_.get());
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
    const Turns::Client client = turns.next();
    const std::string page = page_(client.uid);
    send_within(client.socket.get(), page, 2 * kSecond + kTimePerByte * std::ssize(page));
    // Any user may ask, and must not keep the counting from its lock.
    rest_until = monotonic_now() + std::max(20 * kMillisecond, 9 * (read_clock(CLOCK_THREAD_CPUTIME_ID) - began));
  }
}

}  // namespace cmwatch
