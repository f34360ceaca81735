// rdma-core's examples: librdmacm/examples (rping, ucmatose, udaddy, mckey).
#include "probes/dialects/dialects.h"
#include "probes/dialects/verbs.h"
#include "probes/dialects/words.h"

namespace cmwatch::dialect {
namespace {

Parsed parse(std::string_view text) {
  const Statement rping{.program = "rping"};
  // The peer is only in the command.
  if (const auto flags = after(text, "rping "); contains(flags, "-a") && contains(flags, "-c")) {
    return rping.to(word_after(flags, "-a")).as(Role::opened);
  }
  if (const auto rest = after(text, "cma event "); !rest.empty()) {
    return rping.cm_event(cm_event_in(rest), number_after(rest, "error").value_or(0));
  }
  if (const auto status = number_after(text, "cq completion failed status")) return rping.completion(*status);
  if (const auto program = word_before(text, ": event: RDMA_CM_"); !program.empty()) {
    return Statement{.program = program}.cm_event(cm_event_in(text), number_after(text, "error:").value_or(0));
  }
  return text.starts_with("rdma_") ? read_verbs(rping, text) : std::nullopt;
}

}  // namespace

const Dialect kRping{Speaker::job, parse,
                     "rping |cma event |cq completion failed|event: RDMA_CM_|rdma_resolve_|rdma_connect: "};

}  // namespace cmwatch::dialect
