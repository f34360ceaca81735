// What a log can say, whichever program wrote it.
#pragma once

#include <string>
#include <string_view>

#include "probes/events/names.h"
#include "probes/events/text.h"

// Values are stored in recordings: append only.
// clang-format off
#define CMWATCH_SIGNS(X) \
  X(attempt_failed)          /* with the CM's outcome and status */ \
  X(attempt_unclear)         /* the line does not say how it failed */ \
  X(attempt_failed_at_once)  /* the same, again and again within a second */ \
  X(attempt_lacked_resources) \
  X(attempt_refused_by_firmware) \
  X(completion_failed)       /* status: the work completion's */ \
  X(async_event)             /* status: an AsyncEvent */ \
  X(transition_failed)       /* of a QP or an address handle; status: an errno, or 0 */ \
  X(resources_lacking)       /* the call, if it is known, could not make its object */ \
  X(connection_timed_out) \
  X(connection_closed)       /* soon after it opened */ \
  X(requests_stalled) \
  X(peer_answered) \
  X(firmware_failed) \
  X(command_timed_out) \
  X(command_refused) \
  X(transmit_timed_out) \
  X(qp1_failed) \
  X(device_recovered) \
  X(device_removed) \
  X(destroy_in_handler)      /* this and the next five are stacks of blocked tasks */ \
  X(destroy_waits_for_handler) \
  X(destroy_waits_for_references) \
  X(removal_waits_for_ids) \
  X(removal_waits_for_users) \
  X(blocked_in_core) \
  X(agent_line)              /* of our own agent's log */ \
  X(process_ended)           /* status: as wait() gives it */ \
  X(process_stopped)         /* the same, by its launcher */ \
  X(process_out_of_memory) \
  X(collective_timed_out)    /* status: 1 if every rank had entered it */ \
  X(has_address) \
  X(peer_lacks_gid) \
  X(fell_back)               /* to TCP */ \
  X(device_limit_reached) \
  X(device_unusable)         /* there is none, or it cannot be opened */ \
  X(versions_disagree) \
  X(no_transport)            /* a library finds no transport, provider or context */ \
  X(module_hot) \
  X(firmware_reported)       /* a health report that asks for no reset */ \
  X(sends_stalled)           /* IPoIB's, so the port's */ \
  X(rank_stalled)            /* the peer is the rank that the others wait for */ \
  X(ended_by_exception)      /* this and the next nine: what ended a process or a job; status: as wait() gives it */ \
  X(ended_by_crash) X(ended_by_abort) X(ended_by_gpu_memory) X(ended_by_host_memory) X(ended_by_gpu_error) \
  X(ended_by_time_limit) X(ended_by_cancelled) X(ended_by_preempted) X(ended_by_node_failure)
// clang-format on

namespace cmwatch {

CMWATCH_NAMED_ENUM(Sign, CMWATCH_SIGNS);

constexpr bool is_attempt(Sign sign) { return sign <= Sign::attempt_refused_by_firmware; }
constexpr bool is_stack(Sign sign) { return sign >= Sign::destroy_in_handler && sign <= Sign::blocked_in_core; }
constexpr bool gives_reason(Sign sign) {
  return sign >= Sign::ended_by_exception && sign <= Sign::ended_by_node_failure;
}
constexpr bool is_schedulers(Sign sign) { return gives_reason(sign) && sign >= Sign::ended_by_time_limit; }
constexpr bool is_end(Sign sign) {
  return gives_reason(sign) || (sign >= Sign::process_ended && sign <= Sign::process_out_of_memory);
}

// Each line of stored facts has this key.
inline constexpr std::string_view kFactsMark = R"("cmwatch_facts":)";

// The statuses of work completions that need more than their name.
namespace completion {
inline constexpr int kLocalProtection = 4;
inline constexpr int kFlushed = 5;
inline constexpr int kRetryExceeded = 12;
}  // namespace completion

// The text that goes with a sign. A stored event has room for one string, so each part is a line of it.
struct SignWords {
  std::string_view quote;   // the log's own line
  std::string_view note;    // what its neighbours add
  std::string_view advice;  // where the program has something particular to check

  std::string joined() const { return std::string(quote).append("\n").append(note).append("\n").append(advice); }

  static SignWords in(std::string_view text) {
    return {take_until(text, '\n'), take_until(text, '\n'), take_until(text, '\n')};
  }
};

}  // namespace cmwatch
