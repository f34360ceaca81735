#include "agent/analysis/log/log_tracker.h"

#include <algorithm>
#include <cerrno>

#include "agent/analysis/qp/verbs_errors.h"
#include "probes/events/status.h"
#include "probes/events/text.h"

namespace cmwatch {
namespace {

// A job's other connections are flushed while it shuts down.
constexpr Nanos kAftermath = 60 * kSecond;
// Every process with the device open hears of a port's event.
constexpr Nanos kOneEvent = 5 * kSecond;
constexpr std::size_t kLongestText = 400;

VerbsMeaning meaning_of_stack(Sign sign) {
  switch (sign) {
    case Sign::destroy_in_handler:
      return {FactKind::handler_deadlock, "handler_deadlock",
              "it destroys an id inside an event handler, and waits for the handler's mutex"};
    case Sign::destroy_waits_for_handler:
      return {FactKind::handler_stuck, "handler_stuck", "it destroys an id whose event handler has not returned"};
    case Sign::destroy_waits_for_references:
      return {FactKind::task_blocked, "id_in_use", "it destroys an id that something still holds"};
    case Sign::removal_waits_for_ids:
      return {FactKind::removal_waits, "removal_waits_for_ids", "it removes a device, and waits for every id on it"};
    case Sign::removal_waits_for_users:
      return {FactKind::device_held, "removal_waits_for_users",
              "it removes a device, and waits for those who have it open"};
    default:
      return {FactKind::task_blocked, "other", "the stack does not say why"};
  }
}

std::optional<EndReason> reason_of(const LoggedSign& end) {
  static_assert(number(Sign::ended_by_node_failure) - number(Sign::ended_by_exception) ==
                number(EndReason::node_failure));
  if (gives_reason(end.sign)) return to_enum<EndReason>(number(end.sign) - number(Sign::ended_by_exception));
  return end.sign == Sign::process_out_of_memory ? std::optional(EndReason::host_memory) : std::nullopt;
}

bool is_recent(const Nanos* then, Nanos now, Nanos period) {
  return then != nullptr && std::abs(now - *then) <= period;
}

}  // namespace

void LogTracker::consume(const Event& event) {
  if (event.origin == Origin::kmsg) agent_.kernel_spoke();
  const auto* sign = event.as<LoggedSign>();
  if (sign == nullptr) return;
  const auto words = SignWords::in(sign->words);
  if (sign->sign == Sign::agent_line) return agent_.read(printable(words.quote, 4096));
  Logged logged{*sign, owned_connection_of(event), printable(words.quote, kLongestText),
                printable(words.note, kLongestText), printable(words.advice, kLongestText)};
  // The GPU's driver speaks of a job's process.
  logged.subject.owner.is_program = event.origin == Origin::log || is_end(sign->sign);
  // A job's line without a time has that of the next dated line, and as its id that of the one before.
  if (event.origin == Origin::log) logged.earliest = static_cast<Nanos>(event.id);
  weigh(logged);
}

void LogTracker::weigh(const Logged& logged) {
  const Sign sign = logged.sign.sign;
  const Subject& subject = logged.subject;
  if (is_stack(sign)) return blocked_task(logged);
  if (is_end(sign)) return process_ended(logged);
  FactWriter& writer = ledger_.writer();
  // The tracepoints and netlink see every connection. Only the drivers' own words are news.
  const bool traced = is_traced();
  switch (sign) {
    case Sign::firmware_failed:
      return driver_error(logged, "firmware", FactKind::firmware_failed);
    case Sign::command_timed_out:
      return driver_error(logged, "command_timeout", FactKind::command_timed_out);
    case Sign::transmit_timed_out:
      return driver_error(logged, "transmit_timeout");
    case Sign::command_refused:
      return driver_error(logged, "command_refused");
    case Sign::module_hot:
      return driver_error(logged, "module_hot", FactKind::module_hot);
    case Sign::sends_stalled:
      return traced ? driver_error(logged, "transmit_timeout")
                    : driver_error(logged, "sends_stalled", FactKind::sends_overdue);
    case Sign::firmware_reported:
      return firmware_reported(logged);
    case Sign::no_transport:
      return call_failed(logged, {FactKind::no_transport, "no_transport", "the library finds no way to use RDMA"});
    case Sign::rank_stalled:
      return state(FactKind::rank_stalled, logged);
    case Sign::versions_disagree:
      return call_failed(logged,
                         {FactKind::versions_disagree, "version_mismatch", "it was built for another RDMA stack"});
    case Sign::has_address:
      return writer.note(FactKind::has_address, subject);
    case Sign::collective_timed_out:
      return state(FactKind::collective_timed_out, logged);
    case Sign::qp1_failed:
      state(FactKind::qp1_error, logged);
      return driver_error(logged, "qp1");
    case Sign::device_recovered:
      if (logged.sign.status == 0) {
        writer.close({FactKind::firmware_failed, FactKind::device_fatal, FactKind::qp1_error, FactKind::sends_stuck},
                     subject, "the driver recovered the device");
        writer.note(FactKind::device_recovered, subject);
      } else if (!traced) {
        writer.close({FactKind::link_down}, subject, "the link is up again");
      }
      return;
    case Sign::attempt_refused_by_firmware:
      return traced ? driver_error(logged, "command_refused") : attempt(logged);
    case Sign::resources_lacking:
      // Live, it may be a program that probes for the largest size.
      if (subject.owner.is_program) break;
      return traced ? driver_error(logged, "command_refused")
                    : driver_error(logged, "no_resources", FactKind::no_resources);
    default:
      break;
  }
  // A job's own words are set against the traced facts when they are judged.
  if (traced && !subject.owner.is_program) return;
  if (is_attempt(sign)) return attempt(logged);
  const int status = logged.sign.status;
  switch (sign) {
    case Sign::completion_failed:
      return completion(logged);
    case Sign::async_event:
      return async_event(logged);
    case Sign::transition_failed:
      return transition_failed(logged);
    case Sign::peer_lacks_gid:
      return broke(logged, FactKind::peer_gid_empty, "peer_gid",
                   "the QP could not be connected, because the peer's GID is empty");
    case Sign::connection_timed_out:
      return broke(logged, FactKind::timed_out, "timeout", "the connection timed out");
    case Sign::connection_closed:
      return broke(logged, FactKind::closed_early, "closed_early", "it closed soon after it opened");
    case Sign::requests_stalled:
      return report(
          finding_of(status == -ETIMEDOUT ? FactKind::timed_out : FactKind::peer_symptom, logged,
                     {.kind = FindingKind::requests_stalled, .cause = status == -ETIMEDOUT ? "timeout" : "no_reply"}));
    case Sign::resources_lacking:
      return call_failed(logged, explain_call(logged.sign.call, status));
    case Sign::device_limit_reached:
      return call_failed(logged, kDeviceLimit);
    case Sign::device_unusable:
    case Sign::fell_back:
      return call_failed(logged, {FactKind::device_unusable, "no_device", "no RDMA device can be used"});
    case Sign::peer_answered:
      for (const FactKind kind : {FactKind::answered, FactKind::data_flows, FactKind::device_works})
        writer.note(kind, subject);
      return writer.note(FactKind::accepted, subject, subject.destination.port());
    default:
      return;
  }
}

void LogTracker::attempt(const Logged& logged) {
  const LoggedSign& sign = logged.sign;
  if (sign.outcome == Outcome::established) return;
  Connection connection;
  attempts_.start(connection, logged.subject, IdState::connecting, sign.side);
  Finding finding = attempts_.describe_failure(connection, sign.outcome, sign.status, {});
  // Alone, an error of a logged connect may be anybody's.
  if (sign.outcome == Outcome::connect_error) finding.fact.kind = FactKind::device_symptom;
  if (sign.outcome == Outcome::rejected && reject_reason(sign.status) == RejectReason::unknown)
    finding.fact.kind = FactKind::unexplained;
  const auto instead = [&](FactKind kind, const char* cause, std::string_view reason) {
    finding.fact.kind = kind;
    finding.cause = cause;
    finding.reason = (sign.status == 0 ? "" : describe_errno(sign.status) + ": ").append(reason);
    finding.next_check.clear();
  };
  if (sign.sign == Sign::attempt_lacked_resources) {
    instead(FactKind::no_resources, "no_resources",
            "this host could not make the connection's queues or memory regions");
  } else if (sign.sign == Sign::attempt_refused_by_firmware) {
    instead(FactKind::command_refused, "command_refused", "this host's firmware refused a command");
  } else if (sign.sign == Sign::attempt_failed_at_once) {
    instead(FactKind::failed_at_once, "at_once",
            "it failed within a second of the last, too quickly for a silent peer");
  } else if (sign.sign == Sign::attempt_unclear) {
    instead(FactKind::unexplained, "unclear", "the log does not say how it failed");
  } else if (sign.status == 0) {
    instead(FactKind::unexplained, sign.outcome == Outcome::rejected ? "unknown" : "unclear",
            "the log does not give the status");
  }
  add_words(logged, finding);
  // Skipped lines may concern other peers, so they are left out of the counts by peer.
  if (const auto skipped = static_cast<double>(finding.count() - 1); skipped > 0 && ledger_.admits(logged.subject)) {
    const auto device = ledger_.labels().device(logged.subject.device);
    ledger_.metrics().add(Metric::connects, {device, sign.side, sign.outcome}, skipped);
    if (sign.outcome == Outcome::rejected)
      ledger_.metrics().add(Metric::rejects, {device, sign.side, finding.cause}, skipped);
  }
  attempts_.close_attempt(connection, sign.outcome, sign.status, std::move(finding));
}

void LogTracker::transition_failed(const Logged& logged) {
  const int status = logged.sign.status;
  const VerbsMeaning meaning = explain_call(VerbsCall::modify_qp, status);
  const FactKind otherwise = status == 0 && !logged.sign.is_guess ? FactKind::unexplained : FactKind::own_qp_failed;
  broke(
      logged.advised(meaning.next_check), fact_of_failed_move(meaning, status, otherwise), meaning.cause,
      (logged.sign.call == VerbsCall::create_ah ? "no address handle could be made" : "the QP could not be connected") +
          (status == 0 ? "" : ": " + describe_errno(status)) +
          (meaning.fact != FactKind::gid_unusable ? "" : ": " + std::string(meaning.reason)));
}

void LogTracker::call_failed(const Logged& logged, const VerbsMeaning& meaning) {
  const LoggedSign& sign = logged.sign;
  std::string reason = sign.status != 0         ? describe_errno(sign.status)
                       : meaning.reason.empty() ? "the log gives no error number"
                                                : "";
  if (!meaning.reason.empty()) reason.append(reason.empty() ? "" : ": ").append(meaning.reason);
  report(finding_of(meaning.fact, logged.advised(meaning.next_check),
                    {.kind = FindingKind::call_failed,
                     .about = sign.call != VerbsCall::unknown        ? "ibv_" + std::string(name(sign.call))
                              : sign.sign == Sign::resources_lacking ? "making a queue or a memory region"
                                                                     : "setting up RDMA",
                     .cause = std::string(meaning.cause),
                     .reason = std::move(reason)}));
}

void LogTracker::completion(const Logged& logged) {
  const int status = logged.sign.status;
  if (status == completion::kFlushed &&
      is_recent(first_errors_.find(logged.subject.owner.process.text()), ledger_.time(), kAftermath)) {
    return;
  }
  const auto [kind, cause, words, advice] = explain_completion(status);
  broke(logged.advised(advice), kind, cause,
        std::string(name_of<WcStatus>(status)) + " (" + std::to_string(status) + "): " + std::string(words));
}

void LogTracker::async_event(const Logged& logged) {
  const auto type = to_enum<AsyncEvent>(logged.sign.status);
  if (!type) return ledger_.anomaly(Anomaly::bad_value);
  const std::string cause(name(*type));
  const Subject& subject = logged.subject;
  if (type != AsyncEvent::port_err && type != AsyncEvent::device_fatal) {
    return broke(logged, type == AsyncEvent::qp_access_err ? FactKind::access_violation : FactKind::qp_broke, cause,
                 cause + (type == AsyncEvent::qp_access_err ? ": this host refused a key or a range that the peer used"
                                                            : ": the device reported it"));
  }
  const bool is_port = type == AsyncEvent::port_err;
  if (is_port) state(FactKind::link_down, logged);
  if (is_recent(port_events_.find(subject.device.text() + cause), ledger_.time(), kOneEvent)) return;
  port_events_.put(subject.device.text() + cause, ledger_.time());
  report(finding_of(is_port ? FactKind::device_symptom : FactKind::device_fatal, logged,
                    {.kind = FindingKind::port_down,
                     .about = is_port ? "a port went down" : "device failed",
                     .cause = cause,
                     .reason = "the device said so"}));
}

// A kernel consumer has one QP for each connection; a job's connections are its own affair.
void LogTracker::broke(const Logged& logged, FactKind kind, std::string_view cause, std::string reason) {
  const Subject& subject = logged.subject;
  if (kind != FactKind::flushed) first_errors_.put(subject.owner.process.text(), ledger_.time());
  if (subject.owner.is_program && !is_traced()) {
    const bool is_setup = logged.sign.sign == Sign::transition_failed || kind == FactKind::peer_gid_empty;
    const QpFailure counted = is_setup                             ? QpFailure::setup
                              : kind == FactKind::retries_exceeded ? QpFailure::retry_exceeded
                              : kind == FactKind::not_ready        ? QpFailure::rnr_retry_exceeded
                                                                   : QpFailure::other;
    ledger_.tally(Metric::qp_failures, subject, counted);
  }
  report(finding_of(fact_of_failed_qp(kind, subject), logged,
                    {.kind = subject.owner.is_program ? FindingKind::qp_failed : FindingKind::connection_lost,
                     .cause = std::string(cause),
                     .reason = std::move(reason)}));
}

void LogTracker::driver_error(const Logged& logged, std::string_view cause, FactKind kind) {
  Finding finding = finding_of(kind, logged,
                               {.kind = FindingKind::driver_error,
                                .cause = std::string(cause),
                                .reason = logged.note.empty() ? logged.quote : ""});
  if (logged.quote.empty()) finding.fact.words = finding.reason;
  // Each sort of a driver's line tells something else, so they are not counted as one.
  finding.fact.value = static_cast<std::uint16_t>(std::hash<std::string_view>()(cause));
  report(std::move(finding));
}

// The quote is the function that waits, and the note the module that called the core.
void LogTracker::blocked_task(const Logged& logged) {
  const auto [kind, cause, words, advice] = meaning_of_stack(logged.sign.sign);
  const int seconds = logged.sign.status;
  ledger_.report(kind, logged.subject,
                 {.kind = FindingKind::task_blocked,
                  .cause = std::string(cause),
                  .reason = (seconds > 0 ? "for more than " + format_duration(seconds * kSecond) + " " : "") + "in " +
                            logged.quote + (logged.note.empty() ? "" : ", on behalf of " + logged.note) + ": " +
                            std::string(words)});
}

Finding LogTracker::finding_of(FactKind kind, const Logged& logged, Finding words) const {
  Finding finding = ledger_.finding(kind, logged.subject, std::move(words));
  Fact& fact = finding.fact;
  fact.status = logged.sign.status;
  if (finding.kind == FindingKind::qp_failed && logged.earliest != 0)
    fact.begin = std::min(fact.begin, logged.earliest);
  add_words(logged, finding);
  return finding;
}

// A recording has counted what a job's log tells of, and may yet lack what the line says.
void LogTracker::report(Finding finding) {
  if (finding.fact.owner.is_program && is_traced()) return ledger_.state_uncounted(std::move(finding));
  ledger_.report(std::move(finding));
}

Fact LogTracker::fact_of(FactKind kind, const Logged& logged) const {
  Fact fact = ledger_.writer().about(kind, logged.subject, logged.quote);
  if (logged.sign.is_guess) fact.grade = Grade::inferred;
  if (logged.earliest != 0) fact.begin = std::min(fact.begin, logged.earliest);
  fact.advice = as_sentence(logged.advice);
  if (kind == FactKind::collective_timed_out) fact.value = logged.sign.status;
  return fact;
}

void LogTracker::state(FactKind kind, const Logged& logged) { ledger_.writer().state(fact_of(kind, logged)); }

// The driver prints nothing when it has passed, so it is over unless it comes again.
void LogTracker::firmware_reported(const Logged& logged) {
  state(FactKind::firmware_reported, logged);
  driver_error(logged, "health_report");
  ledger_.writer().close({FactKind::firmware_reported}, logged.subject, "the firmware asked for no reset");
}

void LogTracker::process_ended(const Logged& logged) {
  const Sign sign = logged.sign.sign;
  Fact fact = fact_of(FactKind::process_ended, logged);
  fact.reason = reason_of(logged.sign);
  fact.status = logged.sign.status;
  fact.detail = sign == Sign::process_stopped || is_schedulers(sign) ? KilledBy::launcher
                : sign == Sign::process_out_of_memory                ? KilledBy::oom_killer
                                                                     : KilledBy::unknown;
  ledger_.writer().state(std::move(fact));
}

void LogTracker::add_words(const Logged& logged, Finding& finding) {
  if (!logged.note.empty()) finding.reason.append(finding.reason.empty() ? "" : "; ").append(logged.note);
  finding.advise(logged.advice);
  finding.fact.words = logged.quote;
  if (logged.sign.is_guess) finding.fact.grade = Grade::inferred;
  finding.fact.count = static_cast<std::uint64_t>(std::clamp<std::int64_t>(logged.sign.count, 1, INT32_MAX));
}

}  // namespace cmwatch
