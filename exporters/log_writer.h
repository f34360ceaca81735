// Writes the log from its own thread, so that a reader that stalls cannot stop the counting.
#pragma once

#include <memory>

#include "exporters/log_format.h"

namespace cmwatch {

class LogWriter {
 public:
  // "text", "json" or "journal". Without a journal, text goes to standard error.
  explicit LogWriter(const std::string& format);
  LogWriter(const LogWriter&) = delete;
  LogWriter& operator=(const LogWriter&) = delete;
  ~LogWriter();

  // From any thread. Drops the entry if too many are waiting.
  void write(LogEntry entry);
  void note(Severity severity, std::string_view message);
  // Gives the reader two seconds to take what is waiting.
  void drain();
  std::uint64_t dropped() const;

 private:
  struct Queue;
  std::shared_ptr<Queue> queue_;  // shared with the thread, which may be stuck in a write for ever
};

}  // namespace cmwatch
