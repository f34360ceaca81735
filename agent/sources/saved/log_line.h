// Separates a kernel message from what dmesg, /dev/kmsg, syslog, journalctl, pdsh or grep put before it.
#pragma once

#include <string_view>

#include "agent/sources/saved/log_time.h"

namespace cmwatch {

struct LogLine {
  Stamp stamp{};
  std::string_view host{};
  std::string_view message{};
  bool has_prefix = false;  // so it starts a message, and the file is a log
  bool from_kernel = true;  // false for another program's line in a syslog
};

class LogLineParser {
 public:
  // `written` dates the lines that have no year.
  explicit LogLineParser(Nanos written) : written_(written) {}

  LogLine parse(std::string_view line);
  // `dmesg --reltime` gives each line's distance from the one before.
  bool needs_every_line() const { return relative_; }

 private:
  LogLine parse_prefixes(std::string_view text);
  bool take_bracket(LogLine& line);
  bool take_bare_time(LogLine& line) const;

  Nanos written_;
  Stamp previous_;
  bool relative_ = false;
};

}  // namespace cmwatch
