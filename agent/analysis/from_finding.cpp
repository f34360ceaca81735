#include "agent/analysis/from_finding.h"

#include <cerrno>

#include "probes/events/address.h"
#include "probes/events/status.h"
#include "probes/events/text.h"

namespace cmwatch {
namespace {

using Meanings = std::initializer_list<std::pair<std::string_view, FactKind>>;

FactKind by_cause(const Finding& finding, Meanings meanings, FactKind otherwise) {
  for (const auto& [cause, kind] : meanings) {
    if (cause == finding.cause) return kind;
  }
  return otherwise;
}

FactKind of_broken_qp(const Finding& finding) {
  using enum FactKind;
  const Subject& subject = finding.subject;
  if (finding.cause == "bad_gid") return gid_unusable;
  if (finding.cause == "peer_gid") return peer_gid_empty;
  if (finding.cause == "setup") {
    if (finding.status == -ETIMEDOUT) return no_neighbour;
    if (means_no_route(finding.status)) return no_route;
    return !finding.is_logged() ? peer_symptom : finding.status == 0 && !finding.inferred ? unexplained : own_qp_failed;
  }
  const FactKind kind = by_cause(finding,
                                 {{"retry_exceeded", retries_exceeded},
                                  {"ack_timeouts", retries_exceeded},
                                  {"timeout", timed_out},
                                  {"rnr_retry_exceeded", not_ready},
                                  {"remote_access", remote_access},
                                  {"local_protection", local_protection},
                                  {"qp_access_err", access_violation},
                                  {"closed_early", closed_early},
                                  {"flushed", flushed}},
                                 qp_broke);
  const bool stays_on_host = !subject.source.empty() && host_of(subject.source) == host_of(subject.destination);
  return kind == retries_exceeded && stays_on_host ? peer_symptom : kind;
}

std::optional<FactKind> of_reject(const Finding& finding) {
  if (finding.incoming) {
    const bool reached_no_listener = finding.subject.source.empty() && finding.origin == Origin::tracefs;
    return reached_no_listener ? FactKind::kernel_refused : FactKind::rejected_here;
  }
  if (finding.cause == "invalid_service_id") return FactKind::no_listener;
  if (finding.cause == "consumer_defined" || finding.status == -ECONNRESET) return FactKind::refused;
  return std::nullopt;
}

std::optional<FactKind> of_attempt(const Finding& finding) {
  using enum FactKind;
  const FactKind logged = by_cause(finding,
                                   {{"no_resources", no_resources},
                                    {"command_refused", command_refused},
                                    {"at_once", failed_at_once},
                                    {"unclear", unexplained},
                                    {"unknown", unexplained}},
                                   peer_symptom);
  if (finding.is_logged() && logged != peer_symptom) return logged;
  const int status = finding.status;
  if (finding.kind == FindingKind::rejected) return of_reject(finding);
  if (finding.kind == FindingKind::addr_error)
    return means_no_route(status) ? no_route : status == -ETIMEDOUT || finding.asked != 0 ? no_neighbour : peer_symptom;
  if (finding.kind == FindingKind::route_error) return status == -ETIMEDOUT ? path_query_unanswered : device_symptom;
  if (finding.kind == FindingKind::connect_error) {
    // Alone, an error of a logged connect may be anybody's.
    const bool is_ours = status == -1 || status == -EINVAL || status == -ENOMEM;
    return is_ours && !finding.is_logged() && finding.cause == "connect_error" ? own_qp_failed : device_symptom;
  }
  if (finding.asked != 0) return unanswered;
  // A positive status is a UD server's answer.
  const bool peer_spoke = finding.kind == FindingKind::abandoned ? status != 0 && status != -ETIMEDOUT : status > 0;
  return peer_spoke ? std::nullopt : std::optional(peer_symptom);
}

// It has no default, so that a new kind of finding does not compile until it is placed.
#pragma GCC diagnostic error "-Wswitch"
std::optional<FactKind> kind_of(const Finding& finding) {
  using enum FindingKind;
  using Is = FactKind;
  switch (finding.kind) {
    case destroy_timeout:
    case incident_end:
      return Is::hang_symptom;
    case hung_task:
      return Is::hung_task;
    case task_blocked:
      return by_cause(finding,
                      {{"handler_deadlock", Is::handler_deadlock},
                       {"handler_stuck", Is::handler_stuck},
                       {"removal_waits_for_ids", Is::removal_waits},
                       {"removal_waits_for_users", Is::device_held}},
                      Is::task_blocked);
    case driver_error:
      return by_cause(finding,
                      {{"firmware", Is::firmware_failed},
                       {"command_timeout", Is::command_timed_out},
                       {"module_hot", Is::module_hot},
                       {"sends_stalled", Is::sends_overdue},
                       {"no_resources", Is::no_resources}},
                      Is::device_symptom);
    case send_error:
      return Is::send_failed;
    case qp_failed:
    case connection_lost:
      return finding.cause == "qp_failed" ? Is::connection_ended : of_broken_qp(finding);
    case port_down:
      return finding.cause == "device_fatal" ? Is::device_fatal : Is::device_symptom;
    case listen_drop:
      return Is::backlog_overflowed;
    case unreachable:
    case connect_error:
    case addr_error:
    case route_error:
    case connect_stalled:
    case rejected:
    case abandoned:
      return of_attempt(finding);
    case call_failed:
      return by_cause(finding,
                      {{"no_resources", Is::no_resources},
                       {"memlock", Is::memlock_reached},
                       {"gpu_memory", Is::memory_unpinnable},
                       {"bad_gid", Is::gid_unusable},
                       {"no_device", Is::device_unusable},
                       {"no_transport", Is::no_transport},
                       {"version_mismatch", Is::versions_disagree}},
                      Is::device_symptom);
    case requests_stalled:
      return finding.cause == "timeout" ? Is::timed_out : Is::peer_symptom;
    case disconnect_timeout:
    case neighbour_changed:
    case retry_storm:
      return Is::peer_symptom;
    case qp_error:
    case slow_call:
      return Is::device_symptom;
    case all_peers_failing:
    case peer_down:
    case removal_held:
    case device_removed:
    case reject_explained:
    case no_listener:
    case stale_connection:
    case events_lost:
    case source_down:
    case device_moved:
    case qp_event:
    case source_up:
      break;
  }
  return std::nullopt;
}

Grade grade_of(const Finding& finding, FactKind kind) {
  if (finding.subject.is_claim) return Grade::claimed;
  if (finding.is_logged()) return finding.inferred ? Grade::inferred : Grade::logged;
  const bool unproven = (kind == FactKind::unanswered && !finding.message_left) || finding.cause == "ack_timeouts" ||
                        (kind == FactKind::no_neighbour && finding.status != -ETIMEDOUT);
  if (finding.inferred || unproven) return Grade::inferred;
  return finding.kind == FindingKind::qp_failed && finding.cause != "setup" ? Grade::counted : Grade::traced;
}

}  // namespace

std::optional<Fact> fact_from(const Finding& finding) {
  const auto kind = kind_of(finding);
  if (!kind) return std::nullopt;
  Fact fact = fact_about(*kind, finding.subject, finding.time);
  fact.grade = grade_of(finding, *kind);
  if (finding.asked > 1) fact.begin = std::min(finding.asked, finding.time);
  if (finding.incoming && *kind != FactKind::rejected_here && *kind != FactKind::backlog_overflowed) fact.service = 0;
  fact.status = finding.status;
  if (*kind == FactKind::hang_symptom) fact.detail = from_name<Cause>(finding.cause).value_or(Cause::kernel);
  if (*kind == FactKind::connection_ended) fact.detail = CloseReason::qp_failed;
  fact.qps = finding.qps;
  fact.retry_time = finding.retry_time;
  if (finding.connected != 0) fact.age = std::max<Nanos>(finding.time - finding.connected, 1);
  fact.finding = finding.kind;
  fact.count = finding.kind == FindingKind::incident_end ? 0 : finding.count;
  const bool of_driver = finding.kind == FindingKind::driver_error;
  if (!finding.quote.empty() || of_driver) {
    fact.words = finding.quote.empty() ? finding.reason : finding.quote;
  } else if (sort_of(*kind) != FactSort::effect) {
    fact.words = finding.what() + ": " + finding.reason;
  }
  // Each sort of a driver's line tells something else, so they are not counted as one.
  if (of_driver) fact.value = static_cast<std::uint16_t>(std::hash<std::string>()(finding.cause));
  if (finding.has_own_advice)
    fact.advice = upper_case(finding.next_check.substr(0, 1)) + finding.next_check.substr(1) + ".";
  return fact;
}

}  // namespace cmwatch
