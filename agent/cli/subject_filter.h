// --peer, --device, --pid and --job. What is unknown does not match.
#pragma once

#include <optional>
#include <set>

#include "agent/model/finding.h"

namespace cmwatch {

class SubjectFilter {
 public:
  // Empty ones match anything. Throws UsageError.
  SubjectFilter(const std::string& peer, std::string device, std::optional<std::uint32_t> pid, std::string job,
                const std::vector<std::string>& also_named = {});

  bool is_set() const { return pid_ || !peer_.empty() || !device_.empty() || !job_.empty(); }
  bool operator()(const Subject& subject) const;

 private:
  std::string peer_;
  std::string port_;
  std::string device_;
  std::optional<std::uint32_t> pid_;
  std::set<std::string, std::less<>> job_;  // each of its names
};

}  // namespace cmwatch
