// What a failed verbs call or work completion means, and what to check: one table for logs and for the live agent.
#pragma once

#include "agent/model/fact.h"

namespace cmwatch {

struct VerbsMeaning {
  FactKind fact;
  std::string_view cause;  // of the finding
  std::string_view reason;
  std::string_view next_check{};  // empty: the fault's own
};

// `error` is an errno of either sign, or 0 if it is not known.
VerbsMeaning explain_call(VerbsCall call, int error);
VerbsMeaning explain_completion(int status);
// `status` is a negative errno.
FactKind fact_of_failed_move(const VerbsMeaning& meaning, int status, FactKind otherwise);
// Retries that run out within one host say nothing of a path.
FactKind fact_of_failed_qp(FactKind kind, const Subject& subject);

inline constexpr VerbsMeaning kDeviceLimit{FactKind::no_resources, "no_resources",
                                           "the adapter has reached a limit of its own",
                                           "run fewer processes or QPs on the adapter; if it lacks UAR pages, raise "
                                           "PF_LOG_BAR_SIZE with `mlxconfig` and reboot"};

}  // namespace cmwatch
