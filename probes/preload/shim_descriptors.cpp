// Keeps LTTng's descriptors open when an application closes all of its own. Otherwise their numbers pass to the
// application's next files, and LTTng writes into those. All of this may run in a signal handler or after vfork.
#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <cstdlib>

#include "probes/preload/shim.h"

namespace cmwatch::preload {
namespace {

// Each may be null: before our constructor has run, or with an older libc.
decltype(&close) next_close = nullptr;
decltype(&closefrom) next_closefrom = nullptr;

__attribute__((constructor)) void find_libc_functions() {
  next_close = reinterpret_cast<decltype(&close)>(dlsym(RTLD_NEXT, "close"));
  next_closefrom = reinterpret_cast<decltype(&closefrom)>(dlsym(RTLD_NEXT, "closefrom"));
}

bool guarded(int fd) {
  const Hooks* probe = loaded_probe();
  if (probe == nullptr) return false;
  const int saved_errno = errno;
  const bool result = probe->guards_descriptor(fd);
  errno = saved_errno;
  return result;
}

void close_unless_guarded(int fd) {
  if (!guarded(fd)) syscall(SYS_close, fd);
}

bool close_listed(unsigned first, unsigned last) {
  const int directory = open("/proc/self/fd", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (directory < 0) return false;
  alignas(dirent64) std::array<char, 1024> entries{};
  for (ssize_t size = 0; (size = getdents64(directory, entries.data(), entries.size())) > 0;) {
    for (ssize_t offset = 0; offset < size;) {
      const auto* entry = reinterpret_cast<const dirent64*>(entries.data() + offset);
      offset += entry->d_reclen;
      const auto fd = static_cast<unsigned>(std::strtoul(entry->d_name, nullptr, 10));
      if (entry->d_name[0] != '.' && fd >= first && fd <= last && static_cast<int>(fd) != directory) {
        close_unless_guarded(static_cast<int>(fd));
      }
    }
  }
  syscall(SYS_close, directory);
  return true;
}

void close_all_unguarded(unsigned first, unsigned last) {
  const int saved_errno = errno;
  if (rlimit limit{}; !close_listed(first, last) && getrlimit(RLIMIT_NOFILE, &limit) == 0) {
    const rlim_t end = std::min({limit.rlim_cur, rlim_t{last} + 1, rlim_t{INT_MAX}});
    for (rlim_t fd = first; fd < end; ++fd) close_unless_guarded(static_cast<int>(fd));
  }
  errno = saved_errno;
}

}  // namespace
}  // namespace cmwatch::preload

using namespace cmwatch::preload;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's names are reserved ones
CMWATCH_INTERPOSE int close(int fd) {
  if (guarded(fd)) {
    errno = EBADF;  // as it would be without us
    return -1;
  }
  return next_close != nullptr ? next_close(fd) : static_cast<int>(syscall(SYS_close, fd));
}

CMWATCH_INTERPOSE int close_range(unsigned first, unsigned last, int flags) noexcept {
  if (loaded_probe() == nullptr || first > last || (flags & CLOSE_RANGE_CLOEXEC) != 0) {
    return static_cast<int>(syscall(SYS_close_range, first, last, flags));
  }
  // A range with nothing in it has the kernel check the flags, and unshare if they ask for that.
  if (syscall(SYS_close_range, UINT_MAX, UINT_MAX, flags) != 0) return -1;
  close_all_unguarded(first, last);
  return 0;
}

CMWATCH_INTERPOSE void closefrom(int first) noexcept {
  if (loaded_probe() == nullptr && next_closefrom != nullptr) return next_closefrom(first);
  close_all_unguarded(std::max(first, 0), UINT_MAX);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
