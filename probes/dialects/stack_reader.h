// Kernel stacks that pass through the RDMA core: a hung task's report, a bare "Call Trace:", or /proc/PID/stack.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "probes/dialects/log_entry.h"

namespace cmwatch::dialect {

class StackReader {
 public:
  static constexpr std::string_view kKeywords =
      "INFO: task |Call Trace|Call trace|[<0>]|schedule+|mutex_lock|wait_for_completion|destroy_id+|destroy_id.|"
      "_remove_one+|[ib_cm|[iw_cm|[rdma_cm|[rdma_ucm|[ib_core|[ib_uverbs";

  static bool is_frame(std::string_view line);
  static bool is_header(std::string_view line);

  // True if the line was part of a stack. While one is open, every line must be given.
  bool read(const LogEntry& entry, Output& out);
  // Old kernels do not mark the end of a stack: call this when the log ends or goes quiet.
  void flush(Output& out);
  bool is_open() const { return stack_ != nullptr; }

  struct Frame {
    std::string function;
    std::string module;
  };

 private:
  struct Stack {
    Event task{};
    std::uint64_t tag = 0;
    int blocked_seconds = 0;  // 0: there was no header
    bool has_title = false;   // "Call Trace:", which warnings and crashes have too
    std::vector<Frame> frames{};
    std::string text{};
    int other_lines = 0;  // since the last frame
  };

  void open(const LogEntry& entry, Output& out);
  void read_header(std::string_view header);
  bool read_frame(const LogEntry& entry, Output& out);

  std::unique_ptr<Stack> stack_;
};

}  // namespace cmwatch::dialect
