// Several streams as one, in order of time.
#pragma once

#include <queue>

#include "agent/sources/saved/event_stream.h"
#include "probes/events/recent_map.h"

namespace cmwatch {

class MergedStream final : public EventStream {
 public:
  explicit MergedStream(std::vector<std::unique_ptr<EventStream>> streams);

  SavedEvent next() override;

 private:
  struct Head {
    SavedEvent saved;
    std::size_t stream;

    bool operator>(const Head& other) const {
      return std::pair(saved.due, stream) > std::pair(other.saved.due, other.stream);
    }
  };

  bool is_repeat(const SavedEvent& saved);

  std::vector<std::unique_ptr<EventStream>> streams_;
  std::priority_queue<Head, std::vector<Head>, std::greater<>> heads_;
  std::vector<std::size_t> to_refill_;
  std::uint64_t lines_ = 0;
  RecentMap<std::size_t, std::uint64_t, 4096> copies_;  // a line's hash: the copy that it came from
};

}  // namespace cmwatch
