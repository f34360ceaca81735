// The NVMe-oF host: nvme/host/rdma.c.
#include <cerrno>

#include "probes/dialects/dialects.h"
#include "probes/dialects/words.h"

namespace cmwatch::dialect {
namespace {

// -104 stands for an address, route, connect or unreachable error, and also follows a reject.
Statement closing(const Statement& nvme, int error) {
  return (error == -ETIMEDOUT ? nvme.attempt(Outcome::unreachable, error) : nvme.says(Sign::attempt_unclear, error))
      .as(Role::closing);
}

Parsed parse_attempt(const Statement& nvme, std::string_view text) {
  if (const auto status = number_after(text, "Connect rejected: status")) {
    return nvme.attempt(Outcome::rejected, *status);
  }
  if (const auto error = number_after(text, "rdma connection establishment failed (")) {
    Statement failed = closing(nvme, *error);
    failed.is_timed_by_gap = *error == -ECONNRESET;
    return failed;
  }
  // Kernels with this wording may not print a reject, so a quick failure shows nothing.
  if (const auto error = number_after(text, "rdma_resolve_addr wait failed (")) return closing(nvme, *error);
  if (const auto error = number_after(text, "rdma_resolve_addr failed (")) {
    return nvme.attempt(Outcome::addr_error, *error);
  }
  if (const auto error = number_after(text, "rdma_resolve_route failed (")) {
    return nvme.attempt(Outcome::route_error, *error);
  }
  for (const std::string_view call : {"rdma_connect_locked failed (", "rdma_connect failed ("}) {
    if (const auto error = number_after(text, call)) return nvme.attempt(Outcome::connect_error, *error);
  }
  if (contains(text, "MR pool sized")) return nvme.says(Sign::attempt_lacked_resources);
  if (const auto event = number_after(text, "CM error event")) {
    return nvme.cm_event(to_enum<CmEvent>(*event), -ECONNRESET);
  }
  return std::nullopt;
}

Parsed parse(std::string_view message) {
  auto text = after(message, "nvme nvme");
  const auto controller = take_until(text, ':');
  const Statement nvme{
      .program = "nvme_rdma", .instance = controller, .note = "logged for nvme", .note_end = controller};
  if (auto attempt = parse_attempt(nvme, text)) return attempt;
  if (const auto words = after(text, "failed with status "); contains(text, " for CQE ")) {
    if (const auto status = number_after(words, "(")) return nvme.completion(*status);
  }
  // nvme_tcp prints the rest too, so none of it is a failure by itself.
  if (contains(text, "new ctrl: ")) return nvme.to_endpoint(word_after(text, ", addr ")).as(Role::opened);
  if (contains(text, "Removing ctrl: ")) return nvme.as(Role::forgets);
  if (contains(text, "Successfully reconnected")) return nvme.says(Sign::peer_answered).as(Role::effect);
  if (contains(text, "starting error recovery")) return nvme.as(Role::hint);
  return std::nullopt;
}

}  // namespace

const Dialect kNvme{.speaker = Speaker::consumer, .parse = parse, .keywords = "nvme nvme", .openings = "nvme nvme#:"};

}  // namespace cmwatch::dialect
