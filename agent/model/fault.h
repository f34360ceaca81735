// A verdict as people get it: in words, with an id that it keeps from its opening to its end.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "agent/model/finding.h"

namespace cmwatch {

// A host, one of its ports, or one of its processes. What is unknown or not meant is empty.
struct Culprit {
  Name host{};
  Name device{};
  Address address{};
  Owner process{};
  bool lasts = true;      // of several, this one has not recovered
  bool was_down = false;  // its peers lost it, and it booted since or its scheduler lost it too
  bool is_guess = false;  // so would it be, but that the address is only taken to be its own
  bool rebooted = false;

  auto operator<=>(const Culprit&) const = default;
};

// Its text has been through printable(). What is unknown is empty.
struct Fault {
  std::uint64_t id = 0;
  FaultCause cause = FaultCause::destroy_hang;
  Certainty certainty = Certainty::observed;
  FaultState state = FaultState::active;
  std::vector<Culprit> culprits{};
  std::string host{};
  std::string device{};
  std::uint8_t port = 0;
  std::string peer{};
  std::string target{};
  std::map<std::string, std::uint64_t> owners{};  // how many of its effects hit each
  std::map<std::string, std::uint32_t> uids{};    // of the owners
  std::size_t hosts_hit = 1;
  Nanos begin = 0;
  Nanos known = 0;  // when the evidence sufficed
  std::optional<Nanos> end{};
  std::string ending{};  // how we know that it is over
  std::vector<std::string> evidence{};
  std::map<FindingKind, std::uint64_t> effects{};
  std::string advice{};                   // takes the place of the cause's next check
  std::vector<std::string> candidates{};  // where the evidence fits several culprits alike
  bool is_unused = false;                 // no job or storage client has used its device
  bool is_resumed = false;                // an earlier run of the agent has announced it

  Blame blame() const { return blame_of(cause); }
  bool is_local() const { return blame() <= Blame::local_application; }
  std::string id_text() const;
  std::string summary() const;
  std::string next_check() const;
  // Each keeps a bounded number.
  void add_evidence(std::string sentence);
  void add_owner(const Owner& who, std::uint64_t count);
};

// A device that has such a fault works on, slowly.
bool only_degrades(FaultCause cause);
// What lasts, and what hit most, comes first.
bool does_more_harm(const Fault& a, const Fault& b);
// Makes `finding` an effect of `fault`, and takes out what it says against the verdict.
void attribute(Finding& finding, const Fault& fault);

}  // namespace cmwatch
