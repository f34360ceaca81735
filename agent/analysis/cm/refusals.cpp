#include "agent/analysis/cm/refusals.h"

#include <cerrno>

#include "probes/events/status.h"
#include "probes/events/text.h"

namespace cmwatch {
namespace {

// The source's address is chosen only when the resolution ends.
std::uint64_t resolution_key(const Subject& subject) {
  return subject.destination.hash() * 65'599 + subject.source.port();
}

}  // namespace

void Refusals::on_reject_sent(const Event& event, const RejectSent& reject) {
  ThreadHint& hint = threads_.of(event);
  KernelId* id = registry_.find(std::exchange(hint.last, {}));
  if (id != nullptr && id->rejecting) lifecycle_.end_attempt(*id, Outcome::rejected, reject.reason);
  if (std::exchange(hint.destroys_request, false) || reject.state != CmState::req_rcvd) return;
  // No id was ever made for this request. A listener that is closing has that effect too, and is no fault of the host.
  Subject subject{.device = ledger_.known_devices().sole_device()};
  if (const Subject* listener = listeners_.closing_at(event.time)) {
    subject.source = listener->source;
    subject.owner = listener->owner;
  }
  Connection request;
  lifecycle_.start(request, std::move(subject), IdState::connecting, Side::passive);
  lifecycle_.end_attempt(request, Outcome::rejected, reject.reason);
}

// "No listener" also fires for duplicate and stale requests. It means what it says only straight after a reject; a
// stale request has the try at disconnecting the old id in between.
void Refusals::on_refusal_step(const Event& event, Refusal step) {
  auto& last = threads_.of(event).refusal_step;
  const auto before = std::exchange(last, step);
  if (step == Refusal::dreq_sent && before != Refusal::reject_issued) last.reset();
  const Subject subject{.device = ledger_.known_devices().sole_device()};
  if (step == Refusal::stale_reply || (step == Refusal::no_listener && before == Refusal::dreq_sent)) {
    ledger_.notify(
        subject,
        {.kind = FindingKind::stale_connection,
         .cause = "stale_conn",
         .reason =
             "it used a QP number that an older connection still had, which the kernel ends if it is established"});
  } else if (step == Refusal::no_listener && before == Refusal::reject_issued) {
    // It shows no sender, so a client whose requests seem lost may be this one.
    ledger_.writer().note(FactKind::request_heard, subject);
    ledger_.tally(Metric::no_listener, subject);
    ledger_.notify(subject,
                   {.kind = FindingKind::no_listener,
                    .cause = "no_listener",
                    .reason = "this host rejected it with invalid_service_id (8); the kernel does not say who asked"});
  }
}

// True if the CM's ETIMEDOUT stands for a send that failed here.
bool Refusals::failed_locally(const Event& event, KernelId& id) {
  const auto status = std::exchange(threads_.of(event).given_up, std::nullopt);
  if (!status) return false;
  if (*status == WcStatus::resp_timeout_err) {  // its timer starts only when a send completes
    id.message_left = true;
    return false;
  }
  // Where completions are traced, that one has been counted.
  if (!ledger_.authority().now(Source::tracefs, ability::kSendCompletions)) {
    ledger_.tally(Metric::send_errors, id.subject, kUnknownLabel, *status);
    ledger_.report(FactKind::send_failed, id.subject,
                   {.kind = FindingKind::send_error,
                    .cause = std::string(name(*status)),
                    .reason = "its send completed with " + upper_case(name(*status))});
  }
  lifecycle_.send_failed(id, *status);
  return true;
}

void Refusals::on_resolve(const Event& event) {
  Subject subject = owned_connection_of(event);
  if (event.process.starts_with("kworker/")) subject.owner = {};
  Caller& caller = resolving_.at(resolution_key(subject));
  if (std::exchange(caller.counted, false)) caller.waiting = 0;  // it tries again on the same id
  if (caller.waiting++ == 0) caller.began = event.time;
  caller.owner = subject.owner;
  threads_.of(event).resolving = std::move(subject);
}

void Refusals::on_resolve_returned(const Event& event, const ResolveReturned& returned) {
  const auto asked = std::exchange(threads_.of(event).resolving, std::nullopt);
  const bool in_kernel = !returned.module.empty() && returned.module != "rdma_ucm";
  Subject subject = in_kernel ? Subject{.owner = {.process = {returned.module, 64}}} : owned_connection_of(event);
  if (asked && in_kernel) {
    const std::uint64_t key = resolution_key(*asked);
    if (resolving_.find(key) != nullptr) resolving_.at(key).owner = subject.owner;
  }
  if (returned.error == 0 || (!asked && !means_no_route(returned.error))) return;
  if (asked) {  // the id's number is not known here, so its destroy finds it by this key
    Caller& caller = resolving_.at(resolution_key(*asked));
    caller.counted = true;
    subject = *asked;
    subject.owner = caller.owner;
  }
  Connection attempt;
  lifecycle_.start(attempt, std::move(subject), IdState::connecting, Side::active);
  lifecycle_.end_attempt(attempt, Outcome::addr_error, returned.error,
                         asked ? "" : "it could not bind to its source address");
}

bool Refusals::take_caller(const Event& event, KernelId& id) {
  const std::uint64_t key = resolution_key(id.subject);
  if (resolving_.find(key) == nullptr) return false;
  Caller& caller = resolving_.at(key);
  if (!caller.owner.process.empty()) id.subject.owner = caller.owner;
  id.kernel_consumer = id.kernel_consumer || caller.owner.is_kernel();
  id.begin = caller.began;
  if (caller.counted && event.is<IdDestroyed>()) lifecycle_.set_state(id, IdState::closed);
  if (--caller.waiting == 0) resolving_.take(key);
  return true;
}

KernelId* Refusals::on_iwarp_connect_returned(const Event& event, int error) {
  KernelId* id = registry_.find(std::exchange(threads_.of(event).last, {}));
  if (id == nullptr || error == 0) return nullptr;
  const bool refused = error == -ECONNREFUSED || error == -ECONNRESET;
  const bool silent = error == -ETIMEDOUT || error == -EHOSTUNREACH;
  const bool killed = error == -EINTR || error <= -512;  // the kernel's own codes for a signal
  lifecycle_.end_attempt(*id,
                         refused  ? Outcome::rejected
                         : silent ? Outcome::unreachable
                         : killed ? Outcome::abandoned
                                  : Outcome::connect_error,
                         killed ? 0 : error);
  return id;
}

}  // namespace cmwatch
