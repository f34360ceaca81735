// The flight recorder: finished chunks in one directory, bounded in size and age.
#pragma once

#include <atomic>
#include <deque>
#include <mutex>
#include <string>
#include <vector>

#include "probes/events/event.h"

namespace cmwatch {

std::uint64_t free_bytes(const std::string& path);
// Deletes all but the last `keep` entries, by name.
void keep_newest(const std::string& directory, std::size_t keep);

class Recording {
 public:
  Recording(std::string directory, std::uint64_t max_bytes, Nanos max_age);

  // Moves the chunk in, under a name that starts with `kind`. False if it stays where it was.
  bool keep(const std::string& chunk, const std::string& kind);
  void prune();
  // The latest chunks that are no older than `age` and fit in `max_bytes`, oldest first.
  std::vector<std::string> latest(Nanos age, std::uint64_t max_bytes) const;
  std::uint64_t pruned() const { return pruned_; }

 private:
  struct Chunk {
    Nanos kept_at;
    std::string name;
    std::uint64_t bytes;

    auto operator<=>(const Chunk&) const = default;
  };

  const std::string directory_;
  const std::uint64_t max_bytes_;
  const Nanos max_age_;
  mutable std::mutex mutex_;
  std::deque<Chunk> chunks_;
  std::uint64_t bytes_ = 0;
  std::atomic<std::uint64_t> pruned_{0};
};

}  // namespace cmwatch
