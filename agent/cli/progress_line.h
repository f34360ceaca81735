// One line on a terminal, once a run has lasted long enough to need it.
#pragma once

#include <unistd.h>

#include <cstdio>
#include <string>

#include "probes/common/clock.h"

namespace cmwatch {

class ProgressLine {
 public:
  ProgressLine() = default;
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine() {
    if (shown_) std::fputs("\r\x1b[K", stderr);
  }

  bool is_due() const { return on_terminal_ && monotonic_now() >= next_; }
  void show(const std::string& text) {
    next_ = monotonic_now() + kInterval;
    shown_ = true;
    std::fprintf(stderr, "\rcmwatch: %s\x1b[K", text.c_str());
  }

 private:
  static constexpr std::int64_t kInterval = 500'000'000;

  const bool on_terminal_ = ::isatty(STDERR_FILENO) != 0;
  std::int64_t next_ = monotonic_now() + kInterval;
  bool shown_ = false;
};

}  // namespace cmwatch
