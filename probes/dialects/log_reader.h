// Turns the messages of one log, from any number of hosts and programs, into events.
#pragma once

#include <map>
#include <set>

#include "probes/dialects/cqe_dumps.h"
#include "probes/dialects/dialects.h"
#include "probes/dialects/failure_joiner.h"
#include "probes/dialects/stack_reader.h"

namespace cmwatch::dialect {

class LogReader {
 public:
  static constexpr std::size_t kMaxHosts = 65'536;

  using Listener = LogListener;

  struct Tally {
    bool of_kernel = false;
    bool of_jobs = false;
    std::uint64_t source_lines = 0;
    std::uint64_t lines_past_host_limit = 0;
  };

  // Live, each message is one record of /dev/kmsg, with no prefix, and no site's rule is used.
  explicit LogReader(Listener& listener) : listener_(listener), dialects_(Dialects::built_in()), live_(true) {}
  LogReader(Listener& listener, const Dialects& dialects) : listener_(listener), dialects_(dialects), live_(false) {}

  void read(const LogEntry& entry);
  // What read() would make of it, with no effect.
  Parsed preview(std::string_view message, bool from_kernel) const;
  // Sends what is too old at `now` to be added to.
  void release(Nanos now);
  // Sends all that is held: call it when the log ends or goes quiet.
  void flush();
  // The time of the last line of each host that had anything to say.
  void for_each_host(const std::function<void(const std::string&, Nanos)>& visit) const;

  // Lines without one of these may be left out, unless in_stack().
  Keywords wanted() const { return wanted_; }
  bool in_stack() const { return open_stacks_ > 0; }
  const Tally& tally() const { return tally_; }
  const Dialects& dialects() const { return dialects_; }

 private:
  struct Host {
    FailureJoiner failures;
    StackReader stack;
    Nanos time = 0;
  };
  using Hosts = std::map<std::string, Host, std::less<>>;
  using Entry = Dialects::Entry;

  Parsed parse(std::string_view message, Keywords keywords, bool from_kernel, const Entry*& dialect) const;
  Hosts::value_type* host_named(std::string_view name, bool create);
  bool read_stack(const LogEntry& entry, Keywords keywords);
  bool read_statement(Statement statement, const Entry& dialect, const LogEntry& entry);
  bool read_dump(const Statement& statement, const Entry& dialect, const LogEntry& entry);
  void release_dumps(std::optional<Nanos> now);
  bool follow_torchrun(Statement& statement);
  bool is_quotation(const Statement& statement);

  Listener& listener_;
  const Dialects& dialects_;
  const bool live_;
  Hosts hosts_;
  CqeDumps dumps_;
  std::set<std::string_view> holding_;  // hosts whose failures wait
  RecentMap<std::string, std::uint32_t, 4096> pids_by_site_;
  RecentMap<std::uint32_t, Host*, 256> lacking_;  // by pid, where a call lacked memory
  bool in_root_cause_ = false;
  std::string torchruns_host_;
  Keywords wanted_ = kWantedAtFirst;
  int open_stacks_ = 0;
  Tally tally_;
};

}  // namespace cmwatch::dialect
