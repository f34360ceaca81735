// The latest events as numbered batches, within a byte limit, for readers that are slow, late or restarting.
#pragma once

#include <deque>
#include <map>
#include <string>
#include <vector>

#include "probes/events/event.h"

namespace cmwatch::kernel {

class Backlog {
 public:
  explicit Backlog(std::size_t max_bytes) : max_bytes_(max_bytes) {}

  void append(const Event& event);
  // Makes what was appended readable.
  void close_batch();
  // About `limit` bytes of batches from `next` on, which it advances. If events before them have been dropped, the
  // coverage that held at that point comes first.
  std::string read(std::uint64_t& next, std::size_t limit) const;

 private:
  struct Batch {
    std::uint64_t first = 0;  // the sequence number of its first event
    std::string bytes{};
  };

  std::size_t max_bytes_;
  std::size_t bytes_ = 0;
  std::uint64_t end_ = 1;  // the sequence number of the first open event
  std::vector<Event> open_;
  std::deque<Batch> batches_;
  std::map<std::uint64_t, std::pair<Source, std::string>> coverage_changes_;  // among the batches, by sequence
  std::map<Source, std::string> coverage_at_head_;
};

}  // namespace cmwatch::kernel
