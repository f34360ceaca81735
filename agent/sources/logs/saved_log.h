// The lines of a saved log as events: it mends wrapped lines, dates those without a time, and says what it covers.
#pragma once

#include <string>
#include <unordered_set>
#include <vector>

#include "agent/sources/logs/job_log.h"
#include "agent/sources/logs/log_line.h"
#include "agent/sources/logs/site_dialects.h"
#include "probes/dialects/log_reader.h"

namespace cmwatch {

class SavedLog final : dialect::LogReader::Listener {
 public:
  // The host is empty where the log names none. `quote_depth` is -1 for a line that has nothing to know it by.
  using Sink = JobLog::Sink;

  SavedLog(std::string name, ReadLog& log, Sink sink);

  // A line waits for the next one, which may be its wrapped end.
  // `was_cut`: a terminal broke the line before it in the middle of a word.
  void add(const LogLine& line, unsigned quote_depth, bool was_cut, JobLog::Position position);
  // The next line to be added is not the one that follows the last.
  void interrupt();
  // Sends what the log's time has passed by.
  void catch_up();
  void finish(JobLog::Position end);
  const dialect::LogReader& reader() const { return reader_; }
  bool is_joining() const { return waiting_.ends.size() > 1; }
  // Most of its lines are the kernel's or syslog's.
  bool is_of_host() const { return 2 * host_lines_ > lines_; }
  bool has_unread_lines() const { return has_unread_; }

 private:
  struct Waiting {
    Stamp stamp{};
    std::string host{};
    std::string likely_host{};
    std::string workload{};
    std::uint32_t pid = 0;
    int rank = dialect::kNoRank;
    JobLog::Position position = 0;
    std::string message{};
    std::vector<std::size_t> ends{};  // of the lines in `message`
    bool has_prefix = false;
    bool from_kernel = true;
    unsigned quote_depth = 0;
  };

  bool continues_waiting_line(const LogLine& line) const;
  bool repeats_a_crash(const LogLine& line);
  bool reads_better_joined() const;
  void read(std::string_view message);
  void describe_owner(const LogLine& line);
  void on_event(const std::string& host, const Event& event, std::uint64_t tag) override;
  void on_job_line(dialect::Statement& statement, const dialect::LogEntry& entry) override;
  void on_unread(std::string_view line) override;
  void on_hint(std::string_view line) override { hints_.add(line); }

  std::string name_;
  std::string job_;  // from the file's name
  ReadLog& log_;
  JobLog job_log_;
  dialect::LogReader reader_{*this, site_dialects()};
  Waiting waiting_;
  Stamp latest_;
  std::unordered_set<const std::string*> kernel_hosts_;
  RecentMap<std::size_t, Nanos, 1024> crashes_;  // by program and host
  UnreadLines hints_;
  JobLog::Position position_ = 0;  // of the line in hand
  std::uint64_t lines_ = 0;
  std::uint64_t host_lines_ = 0;
  std::uint64_t events_ = 0;
  std::uint64_t unreadable_timeouts_ = 0;
  std::array<bool, number(Clock::utc) + 1> clocks_used_{};
  bool has_unread_ = false;
};

}  // namespace cmwatch
