// Broadcom's adapters: infiniband/hw/bnxt_re.
#include "probes/dialects/dialects.h"
#include "probes/dialects/words.h"

namespace cmwatch::dialect {
namespace {

Parsed parse(std::string_view text) {
  const Statement bnxt = driver_line(text, "bnxt_re", true);
  if (bnxt.instance.empty()) return std::nullopt;
  // Before 6.5: "cmdq[0x2f]=0x3 timedout (20000)msec".
  if (contains(text, "FW STALL Detected") || (contains(text, "cmdq[") && contains(text, "timedout"))) {
    return bnxt.says(Sign::firmware_failed)
        .as(Role::echo)
        .noting("the firmware does not answer RoCE commands")
        .advising("check the firmware's version (`ethtool -i`); if RoCE is not used, unload bnxt_re");
  }
  if (contains(text, "cmdq[") && contains(text, " status ")) return bnxt.says(Sign::command_refused);
  if (contains(text, "Failed to create HW ")) return bnxt.says(Sign::resources_lacking);
  if (contains(text, "Failed to ") && contains(text, " HW ")) return bnxt.as(Role::sequel);
  return std::nullopt;
}

}  // namespace

const Dialect kBnxt{.speaker = Speaker::driver,
                    .parse = parse,
                    .keywords = "cmdq[| HW QP| HW CQ| HW AH",
                    .openings = "bnxt_en @|bnxt_re @|infiniband |bnxt_re."};

}  // namespace cmwatch::dialect
