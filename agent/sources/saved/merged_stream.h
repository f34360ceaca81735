// Several streams as one, in order of time.
#pragma once

#include <unordered_map>

#include "agent/sources/saved/event_stream.h"

namespace cmwatch {

class MergedStream final : public EventStream {
 public:
  explicit MergedStream(std::vector<std::unique_ptr<EventStream>> streams);

  SavedEvent next() override;

 private:
  struct Head {
    SavedEvent saved;
    std::size_t stream;
  };
  using Copies = std::unordered_map<std::size_t, std::uint64_t>;  // a line's hash: the copy that it came from

  static bool is_later(const Head& a, const Head& b);
  void refill(std::size_t stream);
  SavedEvent next_of_last_stream();
  bool is_repeat(const SavedEvent& saved);

  std::vector<std::unique_ptr<EventStream>> streams_;
  std::vector<Head> heap_;
  std::vector<std::size_t> to_refill_;
  // When `recent_` is full it replaces `older_`.
  Copies recent_;
  Copies older_;
};

}  // namespace cmwatch
