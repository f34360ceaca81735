#include "agent/analysis/diagnosis/rules.h"

#include <cerrno>

#include "agent/analysis/diagnosis/log_rules.h"
#include "probes/events/address.h"
#include "probes/events/status.h"

namespace cmwatch {
namespace {

struct Rule {
  FindingKind kind;
  std::string_view cause;  // the finding's; empty for any
  Suggestion suggests;
  bool (*holds)(const Finding&) = nullptr;
};

bool outgoing(const Finding& finding) { return !finding.incoming; }
bool leaves_this_host(const Finding& finding) {
  return finding.subject.source.empty() || host_of(finding.subject.source) != host_of(finding.subject.destination);
}
bool has_timed_out(const Finding& finding) { return finding.status == -ETIMEDOUT; }
bool went_unanswered(const Finding& finding) { return finding.asked != 0; }
bool has_no_route(const Finding& finding) { return means_no_route(finding.status); }
// Alone, an error of a logged connect may be anybody's.
bool failed_in_this_host(const Finding& finding) {
  return !finding.is_logged() && (finding.status == -1 || finding.status == -EINVAL || finding.status == -ENOMEM);
}
bool reached_no_listener(const Finding& finding) {
  return finding.incoming && finding.subject.source.empty() && finding.origin == Origin::tracefs;
}

// The first that matches counts.
constexpr auto kRules = std::to_array<Rule>({
    {FindingKind::driver_error, "firmware", {FaultCause::firmware}},
    {FindingKind::send_error, "", {FaultCause::sends_fail}},
    {FindingKind::port_down, "device_fatal", {FaultCause::device_fatal}},
    {FindingKind::hung_task, "", {FaultCause::sends_stuck, Certainty::suspected}},
    {FindingKind::qp_failed, "retry_exceeded", {FaultCause::retry_exceeded}, leaves_this_host},
    {FindingKind::qp_failed, "ack_timeouts", {FaultCause::retry_exceeded, Certainty::suspected}, leaves_this_host},
    {FindingKind::qp_failed, "setup", {FaultCause::no_neighbour}, has_timed_out},
    {FindingKind::qp_failed, "setup", {FaultCause::no_rdma_route}, has_no_route},
    {FindingKind::listen_drop, "", {FaultCause::backlog_full}},
    {FindingKind::addr_error, "", {FaultCause::no_neighbour}, has_timed_out},
    {FindingKind::addr_error, "", {FaultCause::no_rdma_route}, has_no_route},
    {FindingKind::addr_error, "", {FaultCause::no_neighbour, Certainty::suspected}, went_unanswered},
    {FindingKind::route_error, "", {FaultCause::path_queries}, has_timed_out},
    {FindingKind::connect_error, "connect_error", {FaultCause::local_qp}, failed_in_this_host},
    {FindingKind::rejected, "", {FaultCause::refused_by_kernel}, reached_no_listener},
    {FindingKind::rejected, "invalid_service_id", {FaultCause::no_listener}, outgoing},
    {FindingKind::rejected, "consumer_defined", {FaultCause::refused}, outgoing},
    {FindingKind::rejected,
     "unknown",
     {FaultCause::refused},
     [](const Finding& f) { return !f.incoming && f.status == -ECONNRESET; }},
    {FindingKind::unreachable, "", {FaultCause::silent}, went_unanswered},
    {FindingKind::connect_stalled, "", {FaultCause::silent}, went_unanswered},
    {FindingKind::abandoned, "", {FaultCause::silent}, went_unanswered},
});

}  // namespace

std::optional<Suggestion> suggested_by(const Finding& finding) {
  if (const auto logged = finding.is_logged() ? suggested_by_log(finding) : std::nullopt) return logged;
  for (const Rule& rule : kRules) {
    if (rule.kind != finding.kind || (!rule.cause.empty() && rule.cause != finding.cause)) continue;
    if (rule.holds != nullptr && !rule.holds(finding)) continue;
    const bool unproven = finding.inferred || finding.subject.is_claim ||
                          (rule.suggests.cause == FaultCause::silent && !finding.message_left);
    return Suggestion{rule.suggests.cause, unproven ? Certainty::suspected : rule.suggests.certainty};
  }
  return std::nullopt;
}

Suggestion diagnosis_for_hang(Cause cause, bool sends_seen) {
  if (cause == Cause::unacked_events) return {FaultCause::unacked_event};
  if (cause == Cause::claimed) return {FaultCause::destroy_hang, Certainty::suspected};
  // A dead peer or a lost packet holds no reference to an id. A send that never completes does.
  return {sends_seen ? FaultCause::destroy_hang : FaultCause::sends_stuck, Certainty::suspected};
}

bool follows_from_silence(const Finding& finding) {
  using enum FindingKind;
  const FindingKind kind = finding.kind;
  if (kind == abandoned) return finding.status == 0 || finding.status == -ETIMEDOUT;
  if (kind == addr_error) return !means_no_route(finding.status);
  if (kind == unreachable) return finding.status < 0;  // a positive one is a UD server's answer
  return kind == connect_stalled || kind == disconnect_timeout || kind == connection_lost || kind == qp_failed ||
         kind == peer_down || kind == all_peers_failing || kind == retry_storm || kind == neighbour_changed ||
         kind == requests_stalled;
}

bool follows_from_device_fault(const Finding& finding) {
  using enum FindingKind;
  const FindingKind kind = finding.kind;
  if (kind == destroy_timeout || kind == incident_end) return finding.cause != name(Cause::unacked_events);
  return follows_from_silence(finding) || kind == hung_task || kind == driver_error || kind == send_error ||
         kind == port_down || kind == qp_error || kind == addr_error || kind == route_error || kind == connect_error ||
         kind == call_failed || kind == slow_call;
}

bool may_be_local_device(FaultCause cause) {
  return blame_of(cause) == Blame::peer_or_path || cause == FaultCause::destroy_hang ||
         cause == FaultCause::path_queries || cause == FaultCause::no_rdma_route || cause == FaultCause::local_qp;
}

}  // namespace cmwatch
