// Sorts CTF traces into series: the chunks that one session wrote for one user, in order.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace cmwatch {

struct Chunk {
  std::string path;
  std::uint64_t bytes = 0;
};

using ChunkSeries = std::vector<Chunk>;

// A chunk that is there twice, as in a recording and an evidence bundle, is listed once.
std::vector<ChunkSeries> sort_into_series(const std::vector<std::string>& traces);

}  // namespace cmwatch
