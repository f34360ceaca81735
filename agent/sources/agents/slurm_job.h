// What Slurm knows of a job: the run to examine, its hosts, and each name that its processes go by.
#pragma once

#include <optional>

#include "agent/sources/agents/discovery.h"

namespace cmwatch {

struct SlurmJob {
  std::string id{};
  std::string state{};
  std::vector<std::string> names{};  // 4711_3, its raw number and its SLUID, for each task or component
  std::vector<AgentTarget> agents{};
  std::vector<std::string> lost_hosts{};
  Nanos start = 0;
  std::optional<Nanos> end{};
  std::optional<Nanos> next_start{};  // of a later run, which has the same number
  std::string note{};                 // which run this is
  std::string warning{};              // what Slurm no longer knows
};

// Which run of a job that was requeued: of those in the period, the last that ended badly, unless `latest` is set.
struct RunWanted {
  Nanos since = 0;
  Nanos until = kLatestTime;
  bool latest = false;
};

// Throws UsageError.
SlurmJob find_slurm_job(std::string_view job, const AgentDefaults& defaults, const RunWanted& wanted);

}  // namespace cmwatch
