// Judges the job before its lines. It holds a log's events back from a job's first, until it knows what the job
// survived, what ended it, and which dated lines stand around each undated one.
#pragma once

#include <functional>
#include <vector>

#include "agent/sources/logs/job_ranks.h"
#include "agent/sources/saved/event_stream.h"

namespace cmwatch {

class JobLog {
 public:
  // How many bytes of the log come before a line. No two lines have the same.
  using Position = std::uint64_t;
  using Sink = std::function<void(const std::string& host, const Event& event, int quote_depth)>;

  struct Line {
    std::string host;
    Event event;
    int quote_depth;
    Position position;
    bool is_dated;

    LoggedSign* of_job() { return event.origin == Origin::log ? event.payload.as<LoggedSign>() : nullptr; }
  };

  JobLog(Remarks& notes, Sink sink) : notes_(notes), sink_(std::move(sink)) {}

  // Each statement of a job, in the log's order and before its event. `rank`: as the line's prefix gives it.
  void notice(dialect::Statement& statement, std::string_view line, int rank, Position position);
  void notice_time(Nanos time, Position position);
  void add(const std::string& host, const Event& event, int quote_depth, Position position, bool is_dated);
  // `of_host`: it is a host's log, in which one line says nothing of the next.
  void release(Position end, bool of_host);
  bool is_full() const;
  bool has_finished() const { return has_finished_; }

 private:
  struct Ranks {
    int in_job;
    int task;  // as a launcher numbers them
  };

  void pass_over_survived(Position end);
  void find_first_end();
  void place_first_end(Line& first);
  void explain_hang();
  void date(Line& line) const;
  void pass_over(Line& line, std::string_view why);

  Remarks& notes_;
  Sink sink_;
  JobRanks ranks_;
  std::vector<Line> held_;
  std::map<Position, dialect::Role> progress_;  // where the job connected or finished
  std::map<Position, Nanos> times_;             // of the first dated line after each statement
  std::map<Position, Ranks> ranks_of_ends_;
  std::map<Position, std::string> hosts_named_later_;
  std::set<std::string> fell_back_;  // hosts
  std::set<std::pair<std::string, Sign>> noted_;
  std::string peer_;  // of the statement in hand
  Position last_statement_ = 0;
  bool wants_time_ = false;
  bool excuses_exception_ = false;
  bool has_finished_ = false;
  bool has_ended_ = false;
};

}  // namespace cmwatch
