// UCX: src/uct/ib (mlx5/ib_mlx5_log.c, rdmacm/, base/ib_device.c, rc/verbs).
#include "probes/dialects/dialects.h"
#include "probes/dialects/words.h"

namespace cmwatch::dialect {
namespace {

// "[HOST:PID:THREAD]", or "[HOST:PID :0:TID]" in a fatal error.
Statement speaker(std::string_view message) {
  for (auto rest = after(message, "["); !rest.empty(); rest = after(rest, "[")) {
    auto inside = until_any(rest, "]");
    const auto host = take_until(inside, ':');
    const auto pid = leading_number<std::uint32_t>(trim(take_until(inside, ':')));
    if (pid && !inside.empty() && !contains(host, " ")) return {.program = "ucx", .host = host, .pid = *pid};
  }
  return {.program = "ucx"};
}

// On RoCE the LID's field holds a UDP port.
Statement with_peer(Statement ucx, std::string_view text) {
  constexpr int kFirstMulticastLid = 0xc000;
  ucx.peer = word_after(text, contains(text, "dgid=") ? "dgid=" : "dgid ", " ])");
  const int lid = number_after(text, contains(text, "dlid=") ? "dlid=" : "rlid ").value_or(0);
  if (ucx.peer.empty() && lid > 0 && lid < kFirstMulticastLid) ucx.peer_lid = lid;
  return ucx;
}

// "[cep 0x... SOURCE->DESTINATION client STATUS] got error event NAME, event status WORDS (NUMBER)"
Parsed parse_cm_event(Statement ucx, std::string_view message) {
  const auto text = after(message, "got error event ");
  if (contains(message, " server ")) ucx.side = Side::passive;
  if (const auto peer = word_after(message, "->", " "); !peer.starts_with('<')) ucx = ucx.to_endpoint(peer);
  return ucx.cm_event(cm_event_in(text), number_after(after(text, "event status"), "(").value_or(0));
}

Parsed parse(std::string_view message) {
  const Statement ucx = speaker(message);
  if (const auto syndrome = number_after(message, "(synd 0x", 16)) {
    const auto port = word_before(message, " (synd 0x");  // "mlx5_1:1/IB"
    return ucx.completion(status_of_syndrome(*syndrome)).on(contains(port, ":") ? until_any(port, ":") : "");
  }
  if (const auto status = completion_in(after(message, "send completion with error"))) {
    return with_peer(ucx.completion(*status), message);
  }
  if (contains(message, " wqe[") || contains(message, "[rqpn ")) return with_peer(ucx.as(Role::sequel), message);
  if (contains(message, "got error event ")) return parse_cm_event(ucx, message);
  if (const auto rest = after(message, "IB Async event on "); !rest.empty()) {
    const auto event = async_event_in(rest);
    return event ? ucx.async_event(*event).on(until_any(rest, ": ")) : ucx.as(Role::unclear);
  }
  if (const auto rest = after(message, " with error on "); contains(message, "completion") && completion_in(rest))
    return ucx.completion(completion_in(rest).value_or(0)).on(until_any(rest, "/: "));
  if (contains(message, "UD endpoint") && contains(message, "timeout")) {
    return ucx.says(Sign::connection_timed_out)
        .advising(
            "if this came at the job's start, set UCX_IB_GID_INDEX to a RoCE v2 entry that both hosts can route; "
            "otherwise check that the peer runs");
  }
  if (contains_any(message, {"UCX  DEBUG", "UCX  DIAG", "UCX  TRACE", "UCX  INFO"}) &&
      !contains(message, "switching from"))
    return ucx.as(Role::harmless);
  if (const auto transport = word_after(message, "Cannot use ");
      contains(transport, "_verbs/") || contains(transport, "_mlx5/")) {
    return ucx.says(Sign::device_unusable)
        .guessed()
        .on(until_any(after(transport, "/"), ":"))
        .advising("check that the port is active, and that UCX_IB_GID_INDEX names a GID that `cmwatch doctor` lists");
  }
  if (contains_any(message, {"UCX  ERROR", "not available, please"})) {
    if (const auto failure = read_verbs(ucx, message)) return with_peer(*failure, message);
  }
  if (const auto next = word_after(message, "switching from rdmacm to "); !next.empty()) {
    return ucx.as(Role::sequel).noting("UCX went on with ", next);
  }
  if (contains(message, " callback failed with error")) return ucx.as(Role::sequel);
  return std::nullopt;
}

}  // namespace

const Dialect kUcx{Speaker::job, parse,
                   "(synd 0x|got error event|send completion with error|Async event on|UCX  ERROR|not available, "
                   "please|with error on |UD endpoint",
                   " wqe[|[rqpn |switching from rdmacm|callback failed"};

}  // namespace cmwatch::dialect
