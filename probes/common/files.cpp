#include "probes/common/files.h"

#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>

namespace cmwatch {

Result<std::string> read_file(const std::string& path, std::size_t limit) {
  const UniqueFd fd(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!fd) return errno_error("cannot read " + path);
  std::string content;
  std::array<char, 8192> block;
  while (true) {
    const ssize_t size = ::read(fd.get(), block.data(), block.size());
    if (size == 0) return content;
    if (size < 0 && errno == EINTR) continue;
    if (size < 0) return errno_error("cannot read " + path);
    content.append(block.data(), static_cast<std::size_t>(size));
    if (content.size() > limit) return Error{path + " is larger than " + std::to_string(limit) + " bytes", EFBIG};
  }
}

std::string read_line(const std::string& path) {
  std::string line = read_file(path).value_or({});
  if (line.ends_with('\n')) line.pop_back();
  return line;
}

bool write_all(int fd, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t size = ::write(fd, bytes.data(), bytes.size());
    if (size < 0 && errno != EINTR) return false;
    if (size > 0) bytes.remove_prefix(static_cast<std::size_t>(size));
  }
  return true;
}

Result<> replace_file(const std::string& path, std::string_view content, FileOptions options) {
  const std::string draft = path + ".new";
  const UniqueFd fd(::open(draft.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, options.mode));
  if (fd && write_all(fd.get(), content) && (!options.is_durable || ::fdatasync(fd.get()) == 0) &&
      std::rename(draft.c_str(), path.c_str()) == 0)
    return {};
  Error error = errno_error("cannot write " + path);
  ::unlink(draft.c_str());
  return error;
}

std::vector<std::string> list_directory(const std::string& path) {
  std::vector<std::string> names;
  const Handle<DIR, closedir> directory(opendir(path.c_str()));
  if (!directory) return names;
  while (const dirent* entry = readdir(directory.get())) {
    const std::string_view name = entry->d_name;
    if (name != "." && name != "..") names.emplace_back(name);
  }
  std::sort(names.begin(), names.end());
  return names;
}

bool path_exists(const std::string& path) { return ::access(path.c_str(), F_OK) == 0; }

Result<UniqueFd> lock_file(const std::string& path) {
  UniqueFd fd(::open(path.c_str(), O_RDONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600));
  if (!fd || ::flock(fd.get(), LOCK_EX | LOCK_NB) != 0) return errno_error("cannot lock " + path);
  return fd;
}

static void raise_limit(decltype(RLIMIT_NOFILE) resource, rlim_t wanted) {
  rlimit limit{};
  if (::getrlimit(resource, &limit) != 0) return;
  limit.rlim_cur = std::max(limit.rlim_cur, std::min(limit.rlim_max, wanted));
  ::setrlimit(resource, &limit);
}

void raise_descriptor_limit(std::uint64_t wanted) { raise_limit(RLIMIT_NOFILE, wanted); }
std::uint64_t raise_locked_memory_limit() {
  rlimit limit{RLIM_INFINITY, RLIM_INFINITY};
  if (setrlimit(RLIMIT_MEMLOCK, &limit) != 0) raise_limit(RLIMIT_MEMLOCK, RLIM_INFINITY);
  getrlimit(RLIMIT_MEMLOCK, &limit);
  return limit.rlim_cur;
}

std::optional<std::string> in_portable_tree(const std::string& path) {
  const char* tree = secure_getenv("CMWATCH_TREE");
  return tree != nullptr ? std::optional(std::string(tree) + "/" + path) : std::nullopt;
}

std::string directory_of_code(const void* address) {
  Dl_info info{};
  if (dladdr(address, &info) == 0 || info.dli_fname == nullptr) return ".";
  const Handle<char, free> real(realpath(info.dli_fname, nullptr));
  const std::string path = real ? real.get() : info.dli_fname;
  return path.substr(0, path.rfind('/'));
}

}  // namespace cmwatch
