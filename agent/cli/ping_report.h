// What `cmwatch ping` prints. Tallies are in the order of the targets.
#pragma once

#include "agent/cli/ping_targets.h"
#include "agent/prober/tally.h"

namespace cmwatch {

// A line for each connection of a small run, progress for a large one, and a summary.
class PingText {
 public:
  PingText(const PingArguments& arguments, const PingPlan& plan) : arguments_(arguments), plan_(plan) {}

  // The tallies already include `result`.
  void print_result(const PingTarget& target, const prober::ProbeResult& result, const prober::Tally& of_host,
                    const prober::Tally& total);
  void print_summary(const std::vector<prober::Tally>& tallies, const prober::Tally& total, Nanos took);

 private:
  std::int64_t planned() const { return arguments_.count * std::ssize(plan_.targets); }
  void show_progress(const prober::Tally& total);
  void clear_progress();
  void print_fleet_summary(const std::vector<prober::Tally>& tallies, Nanos took) const;

  const PingArguments& arguments_;
  const PingPlan& plan_;
  Nanos progress_shown_ = 0;
};

void print_ping_json(const PingArguments& arguments, const PingPlan& plan, const std::vector<prober::Tally>& tallies,
                     Nanos took);

}  // namespace cmwatch
