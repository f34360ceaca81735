#include "agent/sources/saved/merged_stream.h"

#include <numeric>
#include <utility>

#include "probes/events/stored_event.h"

namespace cmwatch {
namespace {

std::size_t hash_of_line(const SavedEvent& saved) {
  const Event& event = *saved.event;
  const v1::Slots slots = v1::slots_of(event);
  const std::hash<std::string_view> hash_text;
  std::uint64_t hash = hash_text(saved.host);
  for (const std::uint64_t part :
       {static_cast<std::uint64_t>(event.time), static_cast<std::uint64_t>(event.kind()), slots.id,
        std::uint64_t{event.tid}, static_cast<std::uint64_t>(slots.value), std::uint64_t{hash_text(slots.text)}}) {
    hash = (hash ^ part) * 0x9e3779b97f4a7c15U;
    hash ^= hash >> 32;
  }
  return hash;
}

}  // namespace

MergedStream::MergedStream(std::vector<std::unique_ptr<EventStream>> streams)
    : streams_(std::move(streams)), to_refill_(streams_.size()) {
  std::iota(to_refill_.begin(), to_refill_.end(), 0);
}

SavedEvent MergedStream::next() {
  for (;;) {
    // Only now: reading on would have ended the life of the last result.
    for (const std::size_t stream : to_refill_) {
      if (const SavedEvent saved = streams_[stream]->next(); saved.event != nullptr) {
        heads_.push({saved, stream});
      } else {
        streams_[stream].reset();
      }
    }
    to_refill_.clear();
    if (heads_.empty()) return {};
    const Head head = heads_.top();
    heads_.pop();
    to_refill_.push_back(head.stream);
    if (!is_repeat(head.saved)) return head.saved;
  }
}

bool MergedStream::is_repeat(const SavedEvent& saved) {
  // Within one file only a mail repeats itself, and no mail is this long.
  constexpr std::uint64_t kLongestMail = 8192;
  if (saved.copy == 0 || (streams_.size() == 1 && ++lines_ > kLongestMail)) return false;
  const std::size_t hash = hash_of_line(saved);
  if (const std::uint64_t* first = copies_.find(hash)) return *first != saved.copy;
  copies_.put(hash, saved.copy);
  return false;
}

}  // namespace cmwatch
