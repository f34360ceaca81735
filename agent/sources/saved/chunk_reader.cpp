#include "agent/sources/saved/chunk_reader.h"

#include <system_error>

namespace cmwatch {

void SpareBatches::put(std::vector<Event> events) {
  const std::lock_guard lock(mutex_);
  if (events.capacity() > 0) spare_.push_back(std::move(events));
}

std::vector<Event> SpareBatches::take() {
  const std::lock_guard lock(mutex_);
  if (spare_.empty()) return {};
  std::vector<Event> events = std::move(spare_.back());
  spare_.pop_back();
  return events;
}

ChunkReader::ChunkReader(Chunk chunk, std::size_t batches_ahead, SpareBatches& spares)
    : chunk_(std::move(chunk)), batches_ahead_(batches_ahead), spares_(spares) {
  try {
    if (batches_ahead_ > 0) thread_ = std::jthread([this](const std::stop_token& stop) { read_ahead(stop); });
  } catch (const std::system_error&) {  // next() reads in place
  }
}

Batch ChunkReader::read() {
  if (!reader_) {
    auto opened = CtfReader::open(chunk_.path, TraceClock::wall);
    if (!opened) return {.finished = chunk_, .readable = false, .warnings = {opened.error().message}};
    reader_.emplace(std::move(*opened));
  }
  Batch batch{.events = spares_.take()};
  reader_->read(batch.events, kBatchSize);
  batch.host = reader_->hostname();
  batch.has_host_events = reader_->has_host_events();
  if (batch.events.size() < kBatchSize) {
    batch.finished = chunk_;
    batch.discarded = reader_->discarded_events();
    batch.warnings = reader_->warnings();
    reader_.reset();
  }
  return batch;
}

void ChunkReader::read_ahead(const std::stop_token& stop) noexcept {
  try {
    for (bool finished = false; !finished && !stop.stop_requested();) {
      Batch batch = read();
      finished = batch.finished.has_value();
      std::unique_lock lock(mutex_);
      ready_.push_back(std::move(batch));
      changed_.notify_one();
      changed_.wait(lock, stop, [&] { return finished || ready_.size() < batches_ahead_; });
    }
  } catch (...) {
    const std::lock_guard lock(mutex_);
    failure_ = std::current_exception();
    changed_.notify_one();
  }
}

Batch ChunkReader::next() {
  if (!thread_.joinable()) return read();
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return !ready_.empty() || failure_; });
  if (ready_.empty()) std::rethrow_exception(failure_);
  Batch batch = std::move(ready_.front());
  ready_.pop_front();
  changed_.notify_one();
  return batch;
}

}  // namespace cmwatch
