// A fact in words, for an operator: what failed, whose it is, why, and what to check next.
#pragma once

#include "agent/model/fact.h"

namespace cmwatch {

struct Finding {
  FindingKind kind = FindingKind::destroy_timeout;
  std::string about{};       // for the "{}" of the kind's headline
  std::string cause{};       // a short stable name, for grouping: "invalid_service_id", "kernel"
  std::string reason{};      // decoded, with the evidence
  std::string next_check{};  // empty: the catalogue's
  bool incoming = false;
  bool lower_bound = false;      // counted from the kernel log
  bool overruled = false;        // by its fact's fault, so that it says nothing more
  bool begins_incident = false;  // it is the first timeout of a storm
  Origin origin = Origin::agent;
  Endpoint source{};  // with the ports that its fact leaves out, so that many can be counted as one
  Endpoint destination{};
  Fact fact{};

  Nanos time() const { return fact.known; }
  // More than one when the kernel suppressed lines.
  std::uint64_t count() const { return std::max<std::uint64_t>(fact.count, 1); }
  Subject subject() const { return {source, destination, fact.device, fact.port, fact.owner}; }
  bool is_logged() const { return origin == Origin::kmsg || origin == Origin::log; }
  // "connect rejected (incoming)"
  std::string what() const;
  // A check that is particular to its program, and so better than its fault's.
  void advise(std::string_view check);
};

Severity severity_of(FindingKind kind);
std::string_view advice_for(const Finding& finding);
// A check as a fact keeps it: with a capital and a full stop.
Name as_sentence(std::string_view check);

}  // namespace cmwatch
