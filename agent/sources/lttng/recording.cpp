#include "agent/sources/lttng/recording.h"

#include <sys/stat.h>
#include <sys/statvfs.h>

#include <algorithm>
#include <cstdio>

#include "agent/sources/scratch_directory.h"
#include "probes/common/clock.h"
#include "probes/common/files.h"
#include "probes/events/time_text.h"

namespace cmwatch {
namespace {

// LTTng does not notice a full disk, and writes chunks that cannot be read.
constexpr std::uint64_t kHeadroom = std::uint64_t{32} << 20;

std::uint64_t tree_size(const std::string& path) {
  struct stat info {};
  if (lstat(path.c_str(), &info) != 0) return 0;
  auto bytes = static_cast<std::uint64_t>(std::max<off_t>(info.st_size, info.st_blocks * 512));
  if (!S_ISDIR(info.st_mode)) return bytes;
  const std::string prefix = path + "/";
  for (const std::string& entry : list_directory(path)) bytes += tree_size(prefix + entry);
  return bytes;
}

}  // namespace

std::uint64_t free_bytes(const std::string& path) {
  struct statvfs disk {};
  // Some file systems give no size at all.
  return statvfs(path.c_str(), &disk) == 0 && disk.f_blocks != 0 ? disk.f_bavail * disk.f_frsize : UINT64_MAX;
}

void keep_newest(const std::string& directory, std::size_t keep) {
  const std::vector<std::string> names = list_directory(directory);
  for (std::size_t i = 0; i + keep < names.size(); ++i) remove_tree(directory + "/" + names[i]);
}

Recording::Recording(std::string directory, std::uint64_t max_bytes, Nanos max_age)
    : directory_(std::move(directory) + "/"), max_bytes_(max_bytes), max_age_(max_age) {
  for (std::string& chunk : list_directory(directory_)) {
    struct stat info {};
    const std::string path = directory_ + chunk;
    const bool ours = chunk.starts_with("apps-") || chunk.starts_with("host-");
    if (!ours || lstat(path.c_str(), &info) != 0) continue;
    chunks_.push_back({info.st_ctim.tv_sec * kSecond + info.st_ctim.tv_nsec, std::move(chunk), tree_size(path)});
    bytes_ += chunks_.back().bytes;
  }
  std::sort(chunks_.begin(), chunks_.end());
}

bool Recording::keep(const std::string& chunk, const std::string& kind) {
  Chunk kept{wall_now(), {}, tree_size(chunk)};
  for (Nanos stamp = kept.kept_at; kept.name.empty() || path_exists(directory_ + kept.name); stamp += kMillisecond) {
    kept.name = kind + "-" + file_stamp(stamp);
  }
  if (std::rename(chunk.c_str(), (directory_ + kept.name).c_str()) != 0) return false;
  const std::lock_guard lock(mutex_);
  bytes_ += kept.bytes;
  chunks_.push_back(std::move(kept));
  return true;
}

void Recording::prune() {
  const std::lock_guard lock(mutex_);
  while (!chunks_.empty() && (bytes_ > max_bytes_ || wall_now() - chunks_.front().kept_at > max_age_ ||
                              free_bytes(directory_) < kHeadroom)) {
    remove_tree(directory_ + chunks_.front().name);
    bytes_ -= chunks_.front().bytes;
    chunks_.pop_front();
    ++pruned_;
  }
}

std::vector<std::string> Recording::latest(Nanos age, std::uint64_t max_bytes) const {
  const std::lock_guard lock(mutex_);
  std::vector<std::string> paths;
  std::uint64_t bytes = 0;
  for (auto chunk = chunks_.rbegin(); chunk != chunks_.rend() && wall_now() - chunk->kept_at <= age; ++chunk) {
    if ((bytes += chunk->bytes) > max_bytes) break;
    paths.push_back(directory_ + chunk->name);
  }
  std::reverse(paths.begin(), paths.end());
  return paths;
}

}  // namespace cmwatch
