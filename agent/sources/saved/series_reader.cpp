#include "agent/sources/saved/series_reader.h"

#include <sched.h>

#include <algorithm>

namespace cmwatch {
namespace {

// A batch job or a container may have few of the machine's.
std::size_t usable_processors() {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return std::thread::hardware_concurrency();
  return static_cast<std::size_t>(CPU_COUNT(&allowed));
}

}  // namespace

ReadAhead ReadAhead::for_each_of(std::size_t series) {
  constexpr std::size_t kEventsInFlight = 131'072;
  constexpr std::size_t kMaxThreads = 64;
  series = std::max<std::size_t>(series, 1);
  const std::size_t processors = std::min<std::size_t>(usable_processors(), 8);
  const std::size_t chunks = std::max<std::size_t>(processors / series, 2);
  if (processors < 2 || series * chunks > kMaxThreads) return {};
  return {chunks, kEventsInFlight / ChunkReader::kBatchSize / (series * chunks)};
}

SeriesReader::SeriesReader(ChunkSeries chunks, ReadAhead ahead) : chunks_(std::move(chunks)), ahead_(ahead) {
  open_more();
}

void SeriesReader::open_more() {
  while (open_.size() < ahead_.chunks && next_chunk_ < chunks_.size()) {
    open_.emplace_back(std::move(chunks_[next_chunk_++]), ahead_.batches, spares_);
  }
}

std::optional<Batch> SeriesReader::next(std::vector<Event> used) {
  if (open_.empty()) return std::nullopt;
  spares_.put(std::move(used));
  Batch batch = open_.front().next();
  if (batch.finished) {
    open_.pop_front();
    open_more();
  }
  return batch;
}

}  // namespace cmwatch
