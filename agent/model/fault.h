// Why things failed: one verdict for an incident, with its evidence, its effects and its end.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "agent/model/fault_catalog.h"
#include "agent/model/finding.h"

namespace cmwatch {

Blame blame_of(FaultCause cause);
Scope scope_of(FaultCause cause);
Nanos quiet_period_of(FaultCause cause);

// Its text has been through printable(). What is unknown is empty.
struct Fault {
  std::uint64_t serial = 0;  // unique on its host
  FaultCause cause = FaultCause::destroy_hang;
  Certainty certainty = Certainty::observed;
  std::string host{};
  std::string device{};
  std::uint8_t port = 0;
  std::string peer{};
  std::string target{};
  std::map<std::string, std::uint64_t> owners{};  // how many of its effects hit each
  std::map<std::string, std::uint32_t> uids{};    // of the owners
  Nanos begin = 0;
  Nanos known = 0;  // when the evidence sufficed
  std::optional<Nanos> end{};
  std::string ending{};             // how we know that it is over
  std::uint64_t taken_over_by = 0;  // the serial of the local fault that explains it better
  std::vector<std::string> evidence{};
  std::map<FindingKind, std::uint64_t> effects{};
  std::string advice{};    // takes the place of the cause's next check
  std::string job{};       // the program, if its own log is the evidence
  bool is_retold = false;  // read from an agent's log

  Blame blame() const { return blame_of(cause); }
  bool is_local() const { return blame() <= Blame::local_application; }
  std::string summary() const;
  std::string next_check() const;
  // Each keeps a bounded number.
  void add_evidence(std::string sentence);
  void add_owner(const std::string& owner, std::uint64_t count);
  void add_owner(const Subject& subject, std::uint64_t count);
  // Counts the other's owners and effects as its own.
  void absorb(const Fault& other);
};

bool is_worse(const Fault& a, const Fault& b);
// Makes `finding` an effect of `fault`, and takes out what it says against the verdict.
void attribute(Finding& finding, const Fault& fault);

}  // namespace cmwatch
