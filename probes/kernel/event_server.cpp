#include "probes/kernel/event_server.h"

#include <sys/socket.h>

#include <random>

#include "probes/common/unix_socket.h"
#include "probes/events/wire.h"

namespace cmwatch::kernel {
namespace {

constexpr std::size_t kMaxReaders = 16;
constexpr std::size_t kWriteSize = std::size_t{8} * 1024;  // a full batch is not joined to another

// Never 0, and exact in a JSON number.
std::uint64_t new_instance() {
  std::random_device entropy;
  return std::uniform_int_distribution<std::uint64_t>(1, std::uint64_t{1} << 52U)(entropy);
}

}  // namespace

EventServer::EventServer(UniqueFd listener, std::size_t backlog_bytes)
    : listener_(std::move(listener)), backlog_(backlog_bytes), instance_(new_instance()) {}

void EventServer::tick(Nanos time) {
  tick_time_ = time;
  for (Reader& reader : readers_) reader.tick_due = true;
}

void EventServer::add_descriptors(std::vector<pollfd>& descriptors) const {
  descriptors.push_back({listener_.get(), POLLIN, 0});
  for (const Reader& reader : readers_) {
    if (!reader.unsent.empty()) descriptors.push_back({reader.socket.get(), POLLOUT, 0});
  }
}

void EventServer::serve() {
  backlog_.close_batch();
  for (std::size_t i = 0; i < kMaxReaders; ++i) {
    UniqueFd socket = accept_connection(listener_.get());
    if (!socket) break;
    if (readers_.size() == kMaxReaders) continue;
    ::shutdown(socket.get(), SHUT_RD);
    readers_.push_back({.socket = std::move(socket), .unsent = wire::encode_greeting(instance_)});
  }
  for (Reader& reader : readers_) {
    if (!write_to(reader)) reader.socket.reset();
  }
  std::erase_if(readers_, [](const Reader& reader) { return !reader.socket; });
}

// False once the reader has gone.
bool EventServer::write_to(Reader& reader) const {
  while (true) {
    if (reader.unsent.empty()) reader.unsent = backlog_.read(reader.next, kWriteSize);
    if (reader.unsent.empty() && std::exchange(reader.tick_due, false)) {
      reader.unsent = wire::encode(0, {.time = tick_time_, .origin = Origin::tracefs});
    }
    if (reader.unsent.empty()) return true;
    const ssize_t sent = ::send(reader.socket.get(), reader.unsent.data(), reader.unsent.size(), MSG_NOSIGNAL);
    if (sent < 0) return errno == EAGAIN || errno == EINTR;
    reader.unsent.erase(0, static_cast<std::size_t>(sent));
  }
}

}  // namespace cmwatch::kernel
