// libfabric's verbs and rxm providers, with FI_LOG_LEVEL=warn: prov/verbs/src and prov/rxm/src.
#include "probes/dialects/dialects.h"
#include "probes/dialects/verbs.h"
#include "probes/dialects/words.h"

namespace cmwatch::dialect {
namespace {

// "libfabric:PID:TIME::PROVIDER:SUBSYSTEM:FUNCTION():LINE<warn> TEXT"
Parsed parse(std::string_view message) {
  const auto header = after(message, "libfabric:");
  const auto text = after(header, "<warn> ");
  const Statement fabric{.program = "libfabric", .pid = leading_number<std::uint32_t>(header).value_or(0)};
  if (contains(text, "CM error event ")) {
    return fabric.cm_event(cm_event_in(text), number_after(text, "status").value_or(0));
  }
  if (const auto reason = number_after(text, "generated CM Reject")) return fabric.attempt(Outcome::rejected, *reason);
  if (text.starts_with("rdma_resolve_addr")) return fabric.attempt(Outcome::addr_error, errno_in(text));
  if (const auto error = number_after(text, "rdma_resolve_route failed:")) {
    return fabric.attempt(Outcome::route_error, *error);
  }
  if (text.starts_with("rdma_create_qp")) return fabric.says(Sign::attempt_lacked_resources, errno_in(text));
  if (const auto status = completion_in(after(text, "prov_err: "))) return fabric.completion(*status);
  // rxm runs over TCP too, so this alone is no RDMA failure.
  if (text.starts_with("fi_eq_readerr")) return fabric.as(Role::hint);
  if (contains(text, "register MR")) return read_verbs(fabric, text);
  return std::nullopt;
}

}  // namespace

const Dialect kLibfabric{Speaker::job, parse, "<warn> ", "", "libfabric:"};

}  // namespace cmwatch::dialect
