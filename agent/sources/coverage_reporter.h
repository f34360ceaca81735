// Tells a sink about one source's state, but only when that state changes.
#pragma once

#include <optional>
#include <string>

#include "probes/events/event.h"

namespace cmwatch {

class CoverageReporter {
 public:
  explicit CoverageReporter(Source source) : source_(source) {}

  // An empty `why_down` means that the source is up.
  void report(const EventSink& sink, Nanos time, const std::string& why_down) {
    if (last_ == why_down) return;
    last_ = why_down;
    sink(coverage_event(time, source_, why_down.empty(), 0, why_down));
  }

 private:
  Source source_;
  std::optional<std::string> last_;
};

}  // namespace cmwatch
