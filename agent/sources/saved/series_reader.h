// Reads a series of chunks in batches. Other threads open and decode what comes next.
#pragma once

#include <deque>
#include <future>
#include <optional>

#include "agent/sources/ctf_reader.h"
#include "agent/sources/saved/chunk_series.h"

namespace cmwatch {

struct Batch {
  std::vector<Event> events{};  // may be empty
  std::string host{};
  bool has_host_events = false;
  // The rest is set on a chunk's last batch.
  std::optional<Chunk> finished{};
  bool readable = true;
  std::uint64_t discarded = 0;
  std::vector<std::string> warnings{};
};

struct ReadAhead {
  std::size_t chunks = 1;
  std::size_t batch_size = 512;
  std::launch launch = std::launch::async;

  // Shares the processors, and a fixed amount of memory, among so many series.
  static ReadAhead for_each_of(std::size_t series);
};

class SeriesReader {
 public:
  SeriesReader(ChunkSeries chunks, ReadAhead ahead);

  std::optional<Batch> next();

 private:
  struct OpenChunk {
    Chunk chunk;
    std::optional<CtfReader> reader{};
    std::future<Batch> batch{};  // last, so that its thread has ended before the reader goes
  };

  static Batch read_batch(OpenChunk& open, std::size_t size);
  void request_batch(OpenChunk& open, std::size_t size) const;
  void open_more();

  ChunkSeries chunks_;
  ReadAhead ahead_;
  std::size_t next_chunk_ = 0;
  std::deque<OpenChunk> open_;
};

}  // namespace cmwatch
