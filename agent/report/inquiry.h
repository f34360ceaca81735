// What is known of the question besides the hosts' facts.
#pragma once

#include "agent/analysis/selection.h"
#include "agent/model/report.h"

namespace cmwatch {

struct Inquiry {
  std::optional<std::pair<Nanos, Nanos>> job_ran{};  // where the scheduler says so
  std::optional<ScheduledJob> job{};
  bool skipped_input = false;
  bool has_ended = false;      // as the scheduler says
  bool lacks_samples = false;  // an agent did not say whether the job is moving

  // What the job's state says ended it.
  std::optional<EndReason> reason() const {
    using enum EndReason;
    for (const auto& [state, reason] : {std::pair{"CANCELLED", cancelled},
                                        {"TIMEOUT", time_limit},
                                        {"DEADLINE", time_limit},
                                        {"PREEMPTED", preempted},
                                        {"NODE_FAIL", node_failure},
                                        {"BOOT_FAIL", node_failure},
                                        {"OUT_OF_MEMORY", host_memory}}) {
      if (job && job->state.starts_with(state)) return reason;
    }
    return std::nullopt;
  }

  // Whether the scheduler had ended the job when that process of it ended.
  bool has_stopped(const Fact& end, const AnalysisOptions& options) const {
    return job_ran && reason() >= EndReason::time_limit && end.last >= job_ran->second - kSecond &&
           is_selected(end, options);
  }
};

}  // namespace cmwatch
