// What the engine's parts share in dealing with C interfaces.
#pragma once

#include <sys/socket.h>

#include <cerrno>
#include <cstdint>
#include <string>
#include <system_error>
#include <vector>

namespace cmwatch::engine {

[[noreturn]] inline void throw_errno(const std::string& doing, int error = errno) {
  throw std::system_error(error, std::generic_category(), doing);
}

template <typename T>
T* require(T* created, const char* doing) {
  if (created == nullptr) throw_errno(doing);
  return created;
}

// The context of an id, QP or CQ is its owner's serial number. Unlike a pointer, that cannot dangle.
inline void* as_context(std::uint64_t serial) {
  return reinterpret_cast<void*>(serial);  // NOLINT(performance-no-int-to-ptr)
}
inline std::uint64_t serial_of(const void* context) { return reinterpret_cast<std::uintptr_t>(context); }

inline sockaddr* as_sockaddr(sockaddr_storage& address) { return reinterpret_cast<sockaddr*>(&address); }

void make_non_blocking(int fd);
// Never empty. Throws std::invalid_argument for a name that does not resolve.
std::vector<sockaddr_storage> look_up(const std::string& host, std::uint16_t port);

}  // namespace cmwatch::engine
