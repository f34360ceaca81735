// An agent's own log, read back. That agent saw more than its log says, so its verdicts stand and are not made again.
#pragma once

#include "agent/analysis/ledger.h"
#include "agent/model/fault.h"

namespace cmwatch {

class AgentLog {
 public:
  explicit AgentLog(Ledger& ledger) : ledger_(ledger) {}

  // `message` is printable, and has no time or level.
  void read(std::string_view message);
  // The kernel's own log is in the input, so the agent's lines about it would count twice.
  void kernel_spoke() { kernel_spoke_ = true; }
  void finish();

 private:
  void open_fault(std::string_view text);
  void end_fault(std::string_view text);
  void retell(const Fault& fault);
  void read_finding(std::string_view text);
  void read_suppressed(std::string_view text);
  void report(const Subject& subject, Finding words, std::uint64_t lines = 1);

  Ledger& ledger_;
  std::vector<Fault> open_;
  bool kernel_spoke_ = false;
};

}  // namespace cmwatch
