// Reads a series of chunks in batches. Other threads open and decode what comes next.
#pragma once

#include "agent/sources/saved/chunk_reader.h"

namespace cmwatch {

struct ReadAhead {
  std::size_t chunks = 1;
  std::size_t batches = 0;  // of each chunk

  // Shares the processors, and a fixed amount of memory, among so many series.
  static ReadAhead for_each_of(std::size_t series);
};

class SeriesReader {
 public:
  SeriesReader(ChunkSeries chunks, ReadAhead ahead);

  // `used` is the last batch's events, to be filled again.
  std::optional<Batch> next(std::vector<Event> used);

 private:
  void open_more();

  ChunkSeries chunks_;
  ReadAhead ahead_;
  std::size_t next_chunk_ = 0;
  SpareBatches spares_;
  std::deque<ChunkReader> open_;
};

}  // namespace cmwatch
