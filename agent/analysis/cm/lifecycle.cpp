#include "agent/analysis/cm/lifecycle.h"

#include <cerrno>

#include "probes/events/status.h"
#include "probes/events/text.h"

namespace cmwatch {
namespace {

// A healthy peer answers in milliseconds; an attempt given up sooner than this says nothing about it.
constexpr Nanos kSilence = 3 * kSecond;

FactKind fact_of_reject(Side side, int status, bool reached_no_listener) {
  using enum FactKind;
  if (side == Side::passive) return reached_no_listener ? kernel_refused : rejected_here;
  if (reject_reason(status) == RejectReason::invalid_service_id) return no_listener;
  return reject_reason(status) == RejectReason::consumer_defined || status == -ECONNRESET ? refused : notice;
}

FactKind fact_of_attempt(Outcome outcome, int status, bool is_unanswered) {
  using enum FactKind;
  switch (outcome) {
    case Outcome::addr_error:
      return means_no_route(status) ? no_route : status == -ETIMEDOUT || is_unanswered ? no_neighbour : peer_symptom;
    case Outcome::route_error:
      return status == -ETIMEDOUT ? path_query_unanswered : device_symptom;
    case Outcome::connect_error:
      return status == -1 || status == -EINVAL || status == -ENOMEM ? own_qp_failed : device_symptom;
    default:
      // A positive status is a UD server's answer.
      const bool peer_spoke = outcome == Outcome::abandoned ? status != 0 && status != -ETIMEDOUT : status > 0;
      return is_unanswered ? unanswered : peer_spoke ? notice : peer_symptom;
  }
}

std::uint64_t key_of_pair(const Subject& subject) {
  return subject.source.hash() * 65'599 + subject.destination.hash();
}

bool went_unanswered(const Connection& connection, Outcome outcome, int status, Nanos now) {
  if (outcome == Outcome::unreachable) return status == -ETIMEDOUT;
  if (outcome == Outcome::addr_error) return status == -ECANCELED && now - connection.begin >= kSilence / 2;
  return outcome == Outcome::abandoned && connection.side == Side::active && !connection.answered &&
         !connection.adopted && (status == 0 || status == -ETIMEDOUT) && connection.request != 0 &&
         now - connection.request >= kSilence;
}

}  // namespace

bool Lifecycle::is_ours(const Connection& connection) const {
  if (connection.side == Side::active && connection.subject.owner.process == kProberName) return false;
  return view_ == View::kernel || !ledger_.authority().at(Source::tracefs, ledger_.time());
}

void Lifecycle::start(Connection& connection, Subject subject, IdState state, Side side) {
  connection.subject = std::move(subject);
  connection.serial = ledger_.next_serial();
  connection.begin = ledger_.time();
  connection.side = side;
  ledger_.labels().device(connection.subject.device);
  set_state(connection, state);
}

void Lifecycle::set_state(Connection& connection, IdState state) {
  connection.state = state;
  census_.update(connection);
}

void Lifecycle::requested(Connection& connection) {
  connection.request = ledger_.time();
  connection.adopted = false;
  set_state(connection, IdState::connecting);
  if (connection.side == Side::active && view_ == View::kernel) departures_.requested(connection.subject.device);
  ledger_.writer().note(FactKind::has_address, connection.subject);
  if (connection.side == Side::passive && is_ours(connection))
    ledger_.writer().note(FactKind::request_heard, connection.subject);
}

void Lifecycle::peer_answered(Connection& connection) {
  connection.answered = true;
  if (is_ours(connection)) ledger_.writer().note(FactKind::answered, connection.subject);
}

// A kernel consumer sends its first request as it connects, and gives the connection up if that fails.
void Lifecycle::note_success(const Connection& connection) {
  const Subject& subject = connection.subject;
  FactWriter& writer = ledger_.writer();
  const bool active = connection.side == Side::active;
  const auto service = (active ? subject.destination : subject.source).port();
  for (const FactKind kind : {FactKind::answered, FactKind::accepted, FactKind::device_works})
    writer.note(kind, subject);
  writer.note(active ? FactKind::accepted : FactKind::listener_accepts, subject, service);
  if (subject.owner.is_kernel()) writer.note(FactKind::data_flows, subject);
}

void Lifecycle::latency(const Subject& subject, Phase phase, Nanos duration) {
  ledger_.metrics().observe(Metric::connect_duration, {ledger_.labels().device(subject.device), name(phase)}, duration);
  ledger_.observer().on_latency(phase, duration);
}

void Lifecycle::end_attempt(Connection& connection, Outcome outcome, int status, std::string_view explanation) {
  if (connection.state != IdState::connecting) return;
  const bool reports = outcome != Outcome::established && is_ours(connection);
  close_attempt(connection, outcome, status,
                reports ? std::optional(describe_failure(connection, outcome, status, explanation)) : std::nullopt);
}

void Lifecycle::close_attempt(Connection& connection, Outcome outcome, int status, std::optional<Finding> failure) {
  const bool established = outcome == Outcome::established;
  set_state(connection, established && !connection.datagram ? IdState::established : IdState::closed);
  const Subject& subject = connection.subject;
  if (established && view_ == View::kernel && !is_ours(connection))
    ledger_.writer().note(FactKind::answered, subject, 0, Grade::probed);
  if (!is_ours(connection)) return;
  const Nanos now = ledger_.time();
  if (established) note_success(connection);
  if (outcome == Outcome::rejected && connection.side == Side::active)
    ledger_.writer().note(FactKind::answered, subject);
  if (outcome == Outcome::abandoned && status == 0) check_request_left(connection);
  if (ledger_.admits(subject)) {
    ledger_.metrics().add(Metric::connects, {ledger_.labels().device(subject.device), connection.side, outcome});
    const Nanos request = connection.adopted ? 0 : connection.request;
    ledger_.observer().on_attempt({subject, connection.side, outcome, status, connection.begin, request, now});
    if (failure) count_failure(connection, outcome, failure->cause);
    if (established && request != 0) latency(subject, Phase::handshake, std::max<Nanos>(0, now - request));
  }
  if (!failure) return;
  if (outcome != Outcome::abandoned || status != 0 || connection.side != Side::active || !is_unsent(connection))
    return ledger_.report(std::move(*failure));
  if (connection.message_posted) {
    failure->reason += "; its request had not left this host";
    failure->next_check = "see why the program gave up; if it happens again, check this host's link and kernel log";
  }
  departures_.report_later(std::move(*failure));
}

// A request for which the send queue has no room is not even posted.
bool Lifecycle::is_unsent(const Connection& connection) const {
  return view_ == View::kernel && connection.request != 0 && !connection.message_left && !connection.adopted &&
         ledger_.authority().now(Source::tracefs, ability::kSendPosts | ability::kSendCompletions);
}

void Lifecycle::send_failed(Connection& connection, WcStatus status) {
  const std::string reason =
      "its message failed in this host's adapter, with " + upper_case(name(status)) + ", and never left";
  Finding finding =
      ledger_.finding(FactKind::device_symptom, connection.subject,
                      {.kind = FindingKind::connect_error,
                       .cause = "send_error",
                       .reason = reason,
                       .next_check = "suspect this host's adapter or driver, not the peer: read the kernel log",
                       .incoming = connection.side == Side::passive});
  if (connection.state == IdState::connecting)
    return close_attempt(connection, Outcome::connect_error, -EIO, std::move(finding));
  end_connection(connection, Ending::send_error);
}

void Lifecycle::count_failure(const Connection& connection, Outcome outcome, std::string_view cause) {
  const Subject& subject = connection.subject;
  MetricSet& metrics = ledger_.metrics();
  const auto device = ledger_.labels().device(subject.device);
  if (outcome == Outcome::rejected) metrics.add(Metric::rejects, {device, connection.side, cause});
  // The cap is on series: one peer can fail in several ways on several devices.
  const auto peer = ledger_.labels().peer(subject.destination.host_text());
  const bool room = metrics.family(Metric::peer_failures).size() < 4 * ledger_.options().max_peers ||
                    metrics.has(Metric::peer_failures, {device, peer, name(outcome)});
  metrics.add(Metric::peer_failures, {device, room ? peer : kOtherLabel, name(outcome)});
  if (ledger_.options().max_owners > 0) {
    metrics.add(Metric::owner_failures, {device, ledger_.labels().owner(subject.owner), name(outcome)});
  }
}

Finding Lifecycle::describe_failure(const Connection& connection, Outcome outcome, int status,
                                    std::string_view explanation) const {
  const Nanos now = ledger_.time();
  auto [reason, next_check] = explain(outcome, connection.side, status);
  const bool reached_no_listener =
      connection.side == Side::passive && connection.subject.source.empty() && view_ == View::kernel;
  if (outcome == Outcome::rejected && reached_no_listener) {
    reason = std::string(name(reject_reason(status))) + " (" + std::to_string(status) + "): " +
             (reject_reason(status) == RejectReason::invalid_gid
                  ? "this host found no path back to the client"
                  : "this host's kernel refused it before any rdma_cm listener saw it");
    next_check = "check this host's addresses, routes and GIDs, and the listener's address, interface and namespace";
  }
  if (connection.request != 0 && !connection.adopted && now - connection.request >= kSecond)
    reason += ", after " + format_duration(now - connection.request);
  if (!explanation.empty()) reason.append("; ").append(explanation);
  const bool unanswered = went_unanswered(connection, outcome, status, now) &&
                          (outcome == Outcome::addr_error || may_blame_silence(connection));
  const bool is_reject = outcome == Outcome::rejected;
  // Each way to fail has a finding of the same name.
  Finding finding = ledger_.finding(is_reject ? fact_of_reject(connection.side, status, reached_no_listener)
                                              : fact_of_attempt(outcome, status, unanswered),
                                    connection.subject,
                                    {.kind = from_name<FindingKind>(name(outcome)).value_or(FindingKind::connect_error),
                                     .cause = std::string(is_reject ? name(reject_reason(status)) : name(outcome)),
                                     .reason = std::move(reason),
                                     .next_check = std::string(next_check),
                                     .incoming = connection.side == Side::passive});
  finding.fact.status = status;
  if (unanswered) note_silence(connection, std::max(connection.request, connection.begin), finding.fact);
  return finding;
}

// Silence proves something only of a message that is known to have left this host.
void Lifecycle::note_silence(const Connection& connection, Nanos asked, Fact& fact) {
  if (asked != 0) fact.begin = std::min(asked, fact.known);
  if (fact.grade == Grade::traced && !connection.message_left) fact.grade = Grade::inferred;
}

bool Lifecycle::may_blame_silence(const Connection& connection) const {
  return connection.message_left || !departures_.is_in_doubt(connection.subject.device, connection.request);
}

void Lifecycle::retried(Connection& connection, Nanos asked) {
  if (!is_ours(connection)) return;
  const Subject& subject = connection.subject;
  Fact fact = ledger_.writer().about(FactKind::unanswered, subject,
                                     "a CM message and its retry left this host, " +
                                         format_duration(ledger_.time() - asked) + " apart, and nothing came back");
  if (subject.destination.empty() && subject.device.empty()) fact.grade = Grade::inferred;
  if (connection.side == Side::passive) fact.service = 0;
  fact.begin = asked;
  fact.count = std::exchange(connection.retried, true) ? 0 : 1;
  ledger_.writer().state(std::move(fact));
}

void Lifecycle::cut_off(Connection& connection) {
  if (is_ours(connection)) part(connection, CloseReason::after_asking);
}

// It ended without the peer's word, which healthy programs do too. It is lost only if a fault explains that.
void Lifecycle::part(Connection& connection, CloseReason parting) {
  if (std::exchange(connection.lost, true) || (parting == CloseReason::silently && ledger_.writer().is_quiet())) return;
  const Subject& subject = connection.subject;
  Fact fact = ledger_.writer().about(FactKind::connection_ended, subject);
  fact.detail = parting;
  fact.finding = FindingKind::connection_lost;
  if (connection.side == Side::passive) fact.service = 0;
  parted_.put(key_of_pair(subject), fact);
  ledger_.writer().state(std::move(fact));
}

void Lifecycle::lost_its_qp(const Subject& subject) {
  constexpr Nanos kOneLife = 45 * kSecond;
  const auto parted = parted_.take(key_of_pair(subject));
  if (parted && ledger_.time() - parted->known < kOneLife && !ledger_.facts().take_back(*parted)) return;
  Finding lost = ledger_.finding(FactKind::connection_ended, subject,
                                 {.kind = FindingKind::connection_lost,
                                  .cause = "qp_failed",
                                  .reason = "it was established, and its QP failed",
                                  .next_check = "see the line on that QP; the program must reconnect"});
  lost.fact.detail = CloseReason::qp_failed;
  ledger_.report(std::move(lost));
}

void Lifecycle::end_connection(Connection& connection, Ending ending) {
  if (!is_connected(connection)) return;
  const bool asked_peer = connection.state == IdState::disconnecting;
  set_state(connection, IdState::closed);
  if (!is_ours(connection)) return;
  if (ending != Ending::clean && ending != Ending::reset)
    part(connection, asked_peer || ending == Ending::timeout ? CloseReason::after_asking : CloseReason::silently);
  ledger_.tally(Metric::disconnects, connection.subject, ending);
  if (ending != Ending::timeout) return;
  ledger_.report(FactKind::peer_symptom, connection.subject,
                 {.kind = FindingKind::disconnect_timeout,
                  .cause = "timeout",
                  .reason = "the peer never answered the disconnect request"});
}

void Lifecycle::device_removed(Connection& connection) {
  if (connection.request != 0) end_attempt(connection, Outcome::abandoned, -ENODEV);
  end_connection(connection, Ending::device_removed);
  set_state(connection, IdState::closed);
}

void Lifecycle::destroyed(Connection& connection) {
  if (connection.request != 0 || !connection.resolved)
    end_attempt(connection, Outcome::abandoned, connection.answered ? -ECONNABORTED : 0);
  end_connection(connection, Ending::destroyed);
  set_state(connection, IdState::closed);
}

void Lifecycle::neighbour_changed(const Connection& connection) {
  if (!is_ours(connection)) return;
  ledger_.tally(Metric::established_unreachable, connection.subject);
  ledger_.report(
      FactKind::peer_symptom, connection.subject,
      {.kind = FindingKind::neighbour_changed,
       .cause = "neighbour_changed",
       .reason = "the peer's neighbour entry lost its MAC or has another, and the QP still sends to the old one"});
}

void Lifecycle::check_request_left(const Connection& connection) {
  if (view_ == View::kernel && connection.side == Side::active && connection.request != 0 && !connection.answered &&
      !connection.adopted && ledger_.time() - connection.request >= kSendStall) {
    departures_.waits(connection.subject, connection.request);
  }
}

void Lifecycle::check_stall(Connection& connection) {
  if (!may_stall(connection)) return;
  const Nanos waited = ledger_.time() - connection.request;
  if (waited < kStall) return;
  connection.stalled = true;
  census_.update(connection);
  if (!is_ours(connection)) return;
  check_request_left(connection);
  const bool active = connection.side == Side::active;
  const bool unanswered = active && !connection.answered && !connection.adopted && may_blame_silence(connection);
  Finding finding = ledger_.finding(
      unanswered ? FactKind::unanswered : FactKind::peer_symptom, connection.subject,
      {.kind = FindingKind::connect_stalled,
       .cause = "no_answer",
       .reason = "not established after " + format_duration(waited) + "; the kernel waits a minute or more",
       .next_check = active ? "" : "check that this server accepts requests, and that the client is still up",
       .incoming = !active});
  if (unanswered) note_silence(connection, connection.request, finding.fact);
  ledger_.report(std::move(finding));
}

}  // namespace cmwatch
