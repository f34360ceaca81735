// The latest events as numbered frames, within a byte limit, for readers that are slow, late or restarting.
#pragma once

#include <deque>
#include <map>
#include <string>

#include "probes/events/event.h"

namespace cmwatch::kernel {

class Backlog {
 public:
  explicit Backlog(std::size_t max_bytes) : max_bytes_(max_bytes) {}

  void append(const Event& event);
  // The sequence number that the next event will get.
  std::uint64_t end() const { return end_; }
  // About `limit` bytes of frames from `next` on, which it advances. If frames before them have been dropped, the
  // coverage that held at that point comes first.
  std::string read(std::uint64_t& next, std::size_t limit) const;

 private:
  struct Block {
    std::uint64_t first = 0;  // the sequence number of its first frame
    std::string frames{};
  };

  std::size_t max_bytes_;
  std::size_t bytes_ = 0;
  std::uint64_t end_ = 1;
  std::deque<Block> blocks_;
  std::map<std::uint64_t, Event> coverage_changes_;  // among the frames, by sequence
  std::map<Source, Event> coverage_at_head_;
};

}  // namespace cmwatch::kernel
