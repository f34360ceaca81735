#include "probes/kernel/backlog.h"

#include <algorithm>

#include "probes/events/wire.h"

namespace cmwatch::kernel {

void Backlog::append(const Event& event) {
  constexpr std::size_t kMaxOpen = 128;
  if (const auto* coverage = event.as<Coverage>())
    coverage_changes_[end_ + open_.size()] = {coverage->source, wire::encode(0, event)};
  open_.push_back(event);
  if (open_.size() == kMaxOpen) close_batch();
}

void Backlog::close_batch() {
  for (std::span<const Event> rest = open_; !rest.empty();) {
    const std::size_t before = rest.size();
    bytes_ += batches_.emplace_back(Batch{end_, wire::encode_batch(end_, rest)}).bytes.capacity();
    end_ += before - rest.size();
  }
  open_.clear();
  // The newest batch always stays, so that a reader sees the jump in the sequence.
  while (bytes_ > max_bytes_ && batches_.size() > 1) {
    bytes_ -= batches_.front().bytes.capacity();
    batches_.pop_front();
    const auto kept = coverage_changes_.lower_bound(batches_.front().first);
    for (auto change = coverage_changes_.begin(); change != kept; change = coverage_changes_.erase(change))
      coverage_at_head_[change->second.first] = std::move(change->second.second);
  }
}

std::string Backlog::read(std::uint64_t& next, std::size_t limit) const {
  std::string bytes;
  if (next >= end_) return bytes;
  if (next < batches_.front().first) {
    for (const auto& [source, coverage] : coverage_at_head_) bytes += coverage;
  }
  auto batch = std::ranges::lower_bound(batches_, next, {}, &Batch::first);
  do {
    bytes += batch->bytes;
  } while (++batch != batches_.end() && bytes.size() < limit);
  next = batch != batches_.end() ? batch->first : end_;
  return bytes;
}

}  // namespace cmwatch::kernel
