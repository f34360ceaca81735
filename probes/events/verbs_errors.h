// What a failed verbs call or work completion means, and what to check: one table for logs and for the live agent.
#pragma once

#include "probes/events/names.h"

namespace cmwatch {

struct VerbsMeaning {
  std::string_view cause;  // of the finding
  std::string_view reason;
  std::string_view next_check{};  // empty: the fault's own
};

// `error` is an errno of either sign, or 0 if it is not known.
VerbsMeaning explain_call(VerbsCall call, int error);
VerbsMeaning explain_completion(int status);
// For a peer that is silent. Empty where the usual checks, which are RoCE's, hold.
std::string_view path_checks(std::string_view peer);

inline constexpr VerbsMeaning kDeviceLimit{"no_resources", "the adapter has reached a limit of its own",
                                           "run fewer processes or QPs on the adapter; if it lacks UAR pages, raise "
                                           "PF_LOG_BAR_SIZE with `mlxconfig` and reboot"};

}  // namespace cmwatch
