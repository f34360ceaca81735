#include "probes/engine/system.h"

#include <fcntl.h>
#include <netdb.h>

#include <cstring>
#include <stdexcept>

#include "probes/common/handle.h"

namespace cmwatch::engine {

void make_non_blocking(int fd) {
  if (fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK) != 0) throw_errno("cannot make a descriptor non-blocking");
}

std::vector<sockaddr_storage> look_up(const std::string& host, std::uint16_t port) {
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  const std::string name = bracketed ? host.substr(1, host.size() - 2) : host;
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* first = nullptr;
  if (const int error = getaddrinfo(name.c_str(), std::to_string(port).c_str(), &hints, &first); error != 0) {
    throw std::invalid_argument("cannot resolve \"" + host + "\": " + gai_strerror(error));
  }
  const Handle<addrinfo, freeaddrinfo> list(first);
  std::vector<sockaddr_storage> addresses;
  for (const addrinfo* entry = first; entry != nullptr; entry = entry->ai_next) {
    std::memcpy(&addresses.emplace_back(), entry->ai_addr, entry->ai_addrlen);
  }
  return addresses;
}

}  // namespace cmwatch::engine
