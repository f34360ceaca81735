// Boots, faults and bursts of lost connections, in order of time.
#pragma once

#include "agent/facts/place.h"
#include "agent/model/report.h"

namespace cmwatch {

class Chronology {
 public:
  // `host` must outlive this object.
  void notice(const std::string& host, const Finding& finding);
  // After the report has its hosts and faults.
  void finish(Facts facts, Report& report) const;

 private:
  struct Burst {
    Milestone first;
    Nanos last;
    std::uint64_t count;
  };

  std::vector<Burst> bursts_;
  std::map<std::pair<std::string_view, std::string>, std::size_t> latest_burst_;
};

}  // namespace cmwatch
