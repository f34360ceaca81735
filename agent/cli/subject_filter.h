// --peer, --device, --pid and --job. What is unknown does not match.
#pragma once

#include <optional>

#include "agent/model/subject.h"

namespace cmwatch {

class SubjectFilter {
 public:
  // Empty ones match anything. Throws UsageError.
  SubjectFilter(const std::string& peer, std::string device, std::optional<std::uint32_t> pid, std::string job,
                const std::vector<std::string>& also_named = {});

  bool is_set() const { return pid_ || !peer_.empty() || !device_.empty() || !job_.empty(); }
  bool operator()(const Subject& subject) const;

 private:
  Address peer_;
  std::optional<std::uint16_t> port_;
  std::string device_;
  std::optional<std::uint32_t> pid_;
  JobNames job_;  // each of its names
};

}  // namespace cmwatch
