// Intel's adapters: infiniband/hw/irdma.
#include <cerrno>

#include "probes/dialects/dialects.h"
#include "probes/dialects/words.h"

namespace cmwatch::dialect {
namespace {

// From defs.h.
constexpr int kTooManyRetries = 0x50a;
constexpr int kTooManyRnrs = 0x50f;

Parsed parse(std::string_view text) {
  const Statement irdma = driver_line(text, "irdma", true);
  if (irdma.instance.empty()) return std::nullopt;
  if (contains_any(text, {"critical PE Error", "HMC Error", "PE Push Error", "hardware initialization FAILED"})) {
    return irdma.says(Sign::firmware_failed).as(Role::echo);
  }
  if (const auto status = number_after(after(text, " Error][op_code="), "status=")) {
    if (*status == -ETIMEDOUT) return irdma.says(Sign::command_timed_out).as(Role::echo);
    return irdma.says(Sign::command_refused, *status);
  }
  if (const auto event = number_after(text, "abnormal ae_id = 0x", 16)) {
    if (*event == kTooManyRetries) return irdma.completion(completion::kRetryExceeded);
    if (*event == kTooManyRnrs) return irdma.completion(completion::kRnrRetryExceeded);
    return irdma.as(Role::unclear);
  }
  if (contains(text, "Requesting a reset")) return irdma.as(Role::sequel).noting("the driver asked for a reset");
  if (contains(text, "cqp opcode = ")) return irdma.as(Role::hint);
  return std::nullopt;
}

}  // namespace

const Dialect kIrdma{
    .speaker = Speaker::driver,
    .parse = parse,
    .keywords = "PE Error|HMC Error|Push Error|IRDMA hardware|[op_code=|ae_id = |Requesting a reset|cqp opcode",
    .openings = "ice @|i40e @|idpf @|irdma @|infiniband "};

}  // namespace cmwatch::dialect
