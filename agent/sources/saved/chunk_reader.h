// Reads one chunk in batches, ahead of its caller on a thread of its own or else in place.
#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>
#include <thread>

#include "agent/sources/lttng/ctf_reader.h"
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

// Batches that have been used. Decoding over their events allocates nothing.
class SpareBatches {
 public:
  void put(std::vector<Event> events);
  std::vector<Event> take();

 private:
  std::mutex mutex_;
  std::vector<std::vector<Event>> spare_;
};

class ChunkReader {
 public:
  static constexpr std::size_t kBatchSize = 256;

  // With no batches ahead, or if no thread can be started, next() does the reading.
  ChunkReader(Chunk chunk, std::size_t batches_ahead, SpareBatches& spares);

  // Not to be called after a batch that is `finished`.
  Batch next();

 private:
  Batch read();
  void read_ahead(const std::stop_token& stop) noexcept;

  const Chunk chunk_;
  const std::size_t batches_ahead_;
  SpareBatches& spares_;
  std::optional<CtfReader> reader_;

  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<Batch> ready_;
  std::exception_ptr failure_;
  std::jthread thread_;  // last, so that it ends before the rest goes
};

}  // namespace cmwatch
