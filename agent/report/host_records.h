// What the gate needs to know of each host, from the facts.
#pragma once

#include "agent/facts/place.h"
#include "agent/health/act.h"
#include "agent/report/inquiry.h"

namespace cmwatch {

struct Proof {
  Clearance clearance{};
  std::map<std::string, std::string> blind{};  // each host that cannot vouch for the period, and why
  std::size_t hosts_seen = 0;
  std::vector<std::string> drain{};
  std::vector<std::string> warnings{};
};

Proof gather_proof(Facts facts, const Placed& placed, std::span<const Verdict> verdicts,
                   std::span<const Verdict* const> selected, const AnalysisOptions& options, const Inquiry& inquiry);

}  // namespace cmwatch
