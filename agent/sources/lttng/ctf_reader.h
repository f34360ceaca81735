// Reads one CTF trace, a directory with a `metadata` file, through libbabeltrace2. Readers may run on different
// threads at once. It merges the streams itself, because babeltrace2's muxer drops a whole chunk for one event from
// another time namespace.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "agent/sources/lttng/ctf_decoder.h"
#include "probes/common/result.h"

namespace cmwatch {

// The traces at or below `path`, sorted.
std::vector<std::string> find_traces(const std::string& path);

class CtfReader {
 public:
  // A damaged trace is read as far as it goes, with warnings. Fails if nothing of it can be.
  static Result<CtfReader> open(const std::string& trace, TraceClock clock);
  CtfReader(CtfReader&&) noexcept;
  CtfReader& operator=(CtfReader&&) noexcept;
  ~CtfReader();

  // Replaces `batch` with up to `limit` events, in the order that they were written. False at the end. Passing the
  // same batch again saves allocations.
  bool read(std::vector<Event>& batch, std::size_t limit = 512);

  // These grow as the trace is read.
  const std::vector<std::string>& warnings() const;
  const std::string& hostname() const;
  bool has_host_events() const;
  // By the trace's own messages, for traces without index files; ChunkLosses is exact across chunks.
  std::uint64_t discarded_events() const;

 private:
  class Graph;
  explicit CtfReader(std::unique_ptr<Graph> graph);

  std::unique_ptr<Graph> graph_;
};

}  // namespace cmwatch
