#include "probes/kernel/backlog.h"

#include <algorithm>

#include "probes/events/wire.h"

namespace cmwatch::kernel {

void Backlog::append(const Event& event) {
  constexpr std::size_t kBlocks = 1024;
  constexpr std::size_t kUsualFrame = 512;
  if (event.is<Coverage>()) coverage_changes_[end_] = event;
  if (blocks_.empty() || blocks_.back().frames.size() >= max_bytes_ / kBlocks)
    blocks_.emplace_back(Block{end_}).frames.reserve(max_bytes_ / kBlocks + kUsualFrame);
  std::string& frames = blocks_.back().frames;
  bytes_ -= frames.size();
  wire::append(frames, end_++, event);
  bytes_ += frames.size();
  // The newest frame always stays, so that a reader sees the jump in the sequence.
  while (bytes_ > max_bytes_ && blocks_.size() > 1) {
    bytes_ -= blocks_.front().frames.size();
    blocks_.pop_front();
    const auto kept = coverage_changes_.lower_bound(blocks_.front().first);
    for (auto change = coverage_changes_.begin(); change != kept; change = coverage_changes_.erase(change))
      coverage_at_head_[change->second.as<Coverage>()->source] = change->second;
  }
}

std::string Backlog::read(std::uint64_t& next, std::size_t limit) const {
  std::string bytes;
  if (next >= end_) return bytes;
  if (next < blocks_.front().first) {
    for (const auto& [source, coverage] : coverage_at_head_) wire::append(bytes, 0, coverage);
    next = blocks_.front().first;
  }
  for (auto block = std::prev(std::ranges::upper_bound(blocks_, next, {}, &Block::first));
       next < end_ && bytes.size() < limit;) {
    std::string_view frames = block->frames;
    for (std::uint64_t skipped = block->first; skipped < next; ++skipped)
      frames.remove_prefix(wire::frame_size(frames));
    bytes += frames;
    next = ++block != blocks_.end() ? block->first : end_;
  }
  return bytes;
}

}  // namespace cmwatch::kernel
