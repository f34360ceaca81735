// Separates a message from what dmesg, /dev/kmsg, syslog, journalctl, a launcher, pdsh or grep put before it.
#pragma once

#include <string>
#include <string_view>

#include "agent/sources/logs/log_time.h"

namespace cmwatch {

inline constexpr int kPrioritiesPerFacility = 8;

struct LogLine {
  Stamp stamp{};
  std::string_view host{};
  std::string_view message{};
  bool has_prefix = false;  // so it starts a message, and the file is a log
  bool from_kernel = true;  // false for what is known to be a program's line
  std::uint32_t pid = 0;
  std::string_view rank{};
  bool rank_is_global = false;  // and not a number on its host
  std::string_view pod{};
  std::string_view unit{};
  std::string_view label{};  // "NAME: " before a line with no other prefix: pdsh's host, or the line's own first word
};

// Takes off the message one prefix of a job launcher or a container runtime, and keeps the rank or the pod it names.
bool take_wrapper(LogLine& line);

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
  bool take_sender(LogLine& line);
  bool take_bare_time(LogLine& line) const;

  Nanos written_;
  Stamp previous_;
  std::string sender_host_;  // of the last syslog line
  bool relative_ = false;
};

}  // namespace cmwatch
