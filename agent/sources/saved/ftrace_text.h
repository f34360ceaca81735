// The text of tracefs, `trace-cmd report` and `perf script`, as the events that the kernel probe would have sent.
#pragma once

#include <string_view>

#include "probes/events/event.h"

namespace cmwatch {

class FtraceParser {
 public:
  // False if the line is not from a trace.
  bool parse(std::string_view text, const EventSink& sink);
  // At the end of the input.
  void finish(const EventSink& sink);

 private:
  bool parse_remark(std::string_view line);
  void give_up_on_wrapped(const EventSink& sink);
  void announce(Nanos time, const EventSink& sink);

  std::string unfinished_;  // a line that lacks a field, which the next may have
  Nanos last_time_ = 0;
  Nanos unfinished_at_ = 0;
  bool announced_ = false;
  std::int64_t tracepoint_abilities_ = 0;
  std::int64_t kprobe_abilities_ = 0;
  // Remarks have no time, so their losses wait for the next event.
  std::int64_t lost_ = 0;
  bool gap_ = false;
};

}  // namespace cmwatch
