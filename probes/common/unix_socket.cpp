#include "probes/common/unix_socket.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <cstddef>

namespace cmwatch {
namespace {

Result<UniqueFd> open_socket(const std::string& path, decltype(::connect)* attach, const std::string& doing) {
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  std::string name = path;
  UniqueFd directory;
  if (const auto slash = path.rfind('/'); path.size() >= sizeof address.sun_path && slash != std::string::npos) {
    directory.reset(::open(path.substr(0, slash).c_str(), O_PATH | O_CLOEXEC));
    if (!directory) return errno_error(doing);
    name = "/proc/self/fd/" + std::to_string(directory.get()) + path.substr(slash);
  }
  if (name.size() >= sizeof address.sun_path) return errno_error(doing, ENAMETOOLONG);
  name.copy(address.sun_path, name.size());
  if (name.starts_with('@')) address.sun_path[0] = '\0';

  UniqueFd fd(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  const auto size = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + name.size());
  if (!fd || attach(fd.get(), reinterpret_cast<const sockaddr*>(&address), size) != 0) return errno_error(doing);
  return fd;
}

}  // namespace

Result<UniqueFd> listen_unix(const std::string& path, mode_t mode) {
  const bool named = !path.starts_with('@');
  const std::string doing = "cannot listen on " + path;
  struct stat info {};
  if (named && ::lstat(path.c_str(), &info) == 0 && S_ISSOCK(info.st_mode)) ::unlink(path.c_str());
  auto fd = open_socket(path, ::bind, doing);
  if (fd && ((named && ::chmod(path.c_str(), mode) != 0) || ::listen(fd->get(), SOMAXCONN) != 0))
    return errno_error(doing);
  return fd;
}

Result<UniqueFd> connect_unix(const std::string& path) {
  return open_socket(path, ::connect, "cannot connect to " + path);
}

UniqueFd accept_connection(int listener) {
  return UniqueFd(::accept4(listener, nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
}

uid_t peer_uid(int socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  return ::getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 ? peer.uid : static_cast<uid_t>(-1);
}

}  // namespace cmwatch
