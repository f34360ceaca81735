// Folds findings into a bounded number of groups.
#pragma once

#include <map>
#include <string>

#include "agent/model/report.h"

namespace cmwatch {

class FindingGroups {
 public:
  void add(const std::string& host, const Finding& finding);
  std::vector<FindingGroup> worst_first() const;

 private:
  struct Entry {
    FindingGroup group{};
    std::map<std::string, std::uint64_t> owners{};
  };

  Entry& entry_for(const std::string& host, const Finding& finding);

  std::map<std::string, Entry> entries_;
  std::string key_;  // reused
};

}  // namespace cmwatch
