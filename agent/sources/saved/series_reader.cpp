#include "agent/sources/saved/series_reader.h"

#include <algorithm>
#include <thread>

namespace cmwatch {

ReadAhead ReadAhead::for_each_of(std::size_t series) {
  constexpr std::size_t kEventsInFlight = 16'384;
  constexpr std::size_t kSmallestBatch = 256;
  constexpr std::size_t kMaxThreads = 64;
  series = std::max<std::size_t>(series, 1);
  const std::size_t processors = std::clamp<std::size_t>(std::thread::hardware_concurrency(), 1, 8);
  const std::size_t chunks = std::max<std::size_t>(processors / series, 2);
  if (series * chunks > kMaxThreads) return {1, kSmallestBatch, std::launch::deferred};
  // With both policies, a batch is read in place if no thread can be started.
  return {chunks, std::max(kEventsInFlight / (series * chunks), kSmallestBatch),
          std::launch::async | std::launch::deferred};
}

SeriesReader::SeriesReader(ChunkSeries chunks, ReadAhead ahead) : chunks_(std::move(chunks)), ahead_(ahead) {
  open_more();
}

Batch SeriesReader::read_batch(OpenChunk& open, std::size_t size) {
  if (!open.reader) {
    auto opened = CtfReader::open(open.chunk.path, TraceClock::wall);
    if (!opened) return {.finished = open.chunk, .readable = false, .warnings = {opened.error().message}};
    open.reader.emplace(std::move(*opened));
  }
  Batch batch;
  CtfReader& reader = *open.reader;
  reader.read(batch.events, size);
  batch.host = reader.hostname();
  batch.has_host_events = reader.has_host_events();
  if (batch.events.size() < size) {
    batch.finished = open.chunk;
    batch.discarded = reader.discarded_events();
    batch.warnings = reader.warnings();
    open.reader.reset();
  }
  return batch;
}

void SeriesReader::request_batch(OpenChunk& open, std::size_t size) const {
  open.batch = std::async(ahead_.launch, read_batch, std::ref(open), size);
}

void SeriesReader::open_more() {
  while (open_.size() < ahead_.chunks && next_chunk_ < chunks_.size()) {
    open_.push_back({std::move(chunks_[next_chunk_++])});
    // A chunk that waits for its turn gets only one batch meanwhile, so that one is large.
    constexpr std::size_t kHeadStart = 8;
    request_batch(open_.back(), ahead_.batch_size * (open_.size() > 1 ? kHeadStart : 1));
  }
}

std::optional<Batch> SeriesReader::next() {
  if (open_.empty()) return std::nullopt;
  Batch batch = open_.front().batch.get();
  if (batch.finished) {
    open_.pop_front();
    open_more();
  } else {
    request_batch(open_.front(), ahead_.batch_size);
  }
  return batch;
}

}  // namespace cmwatch
