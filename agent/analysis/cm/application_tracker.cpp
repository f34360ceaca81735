#include "agent/analysis/cm/application_tracker.h"

#include "agent/analysis/sweep.h"
#include "probes/events/status.h"
#include "probes/events/text.h"

namespace cmwatch {
namespace {

std::string call_name(Call call) { return "rdma_" + std::string(name(call)); }

std::string application_step(const Event& event) {
  const auto with = [&](std::string_view detail) { return std::string(name(event.kind())).append(" ").append(detail); };
  if (const auto* done = event.as<StepDone>()) return std::string(name(done->step));
  if (const auto* ended = event.as<AttemptEnded>()) return with(name(ended->outcome));
  if (const auto* ended = event.as<ConnectionEnded>()) return with(name(ended->ending));
  if (const auto* qp = event.as<QpEvent>()) return with(name(qp->type));
  if (const auto* call = event.as<CallReturned>()) {
    return with(name(call->call)) + " " +
           (call->error != 0 ? describe_errno(call->error) : format_duration(call->wall));
  }
  if (const auto* sizes = event.as<InlineSizes>())
    return with(std::to_string(sizes->send) + "/" + std::to_string(sizes->receive));
  return std::string(name(event.kind()));
}

}  // namespace

ApplicationTracker::Entry& ApplicationTracker::begin(const Event& event, IdState state, Side side) {
  // The number was used before, by a process that had this pid.
  if (const auto earlier = ids_.find(key_of(event)); earlier != ids_.end()) {
    lifecycle_.destroyed(earlier->second);
    ids_.erase(earlier);
  }
  make_room(ids_, ledger_);
  Entry& entry = ids_[key_of(event)];
  lifecycle_.start(entry, owned_connection_of(event), state, side);
  return entry;
}

ApplicationTracker::Entry* ApplicationTracker::find(const Event& event) {
  const auto known = ids_.find(key_of(event));
  if (known == ids_.end()) return nullptr;
  // A tick may come before or after the events of its time, and a replay must count the same stalls.
  lifecycle_.check_stall(known->second);
  Subject& subject = known->second.subject;
  const bool gained_names = subject.device.empty() ? !event.device.empty() : event.is<StepDone>();
  if (gained_names && (subject.source != event.source || subject.device != device_name_of(event))) {
    Subject now = connection_of(event);
    subject.source = std::move(now.source);
    subject.destination = std::move(now.destination);
    subject.device = std::move(now.device);
    ledger_.labels().device(subject.device);
    lifecycle_.set_state(known->second, known->second.state);
  }
  return &known->second;
}

ApplicationTracker::Entry& ApplicationTracker::find_or_adopt(const Event& event, IdState state, Side side) {
  if (Entry* entry = find(event)) return *entry;
  if (state != IdState::listening) ledger_.anomaly(Anomaly::id_seen_mid_life);
  return begin(event, state, side);
}

void ApplicationTracker::consume(const Event& event) {
  if (!exited_.empty() && exited_.contains({event.pid_namespace, event.pid})) advance();
  const auto subject_of = [&](const Entry* entry) { return entry ? entry->subject : owned_connection_of(event); };
  handle<topic::application>(
      event,
      [&](const AttemptBegan& began) {
        Entry& entry = begin(event, IdState::connecting, began.side);
        if (began.side == Side::passive) requested(event, entry);
      },
      [&](const StepDone& done) { progress(event, done); }, [&](const AttemptEnded& ended) { connect(event, ended); },
      [&](const ConnectionEnded& ended) {
        Entry& entry = find_or_adopt(event, IdState::established, Side::active);
        if (entry.state == IdState::connecting) entry.state = IdState::established;  // its `connect` was lost
        lifecycle_.end_connection(entry, ended.ending);
      },
      [&](const ToldOfRemoval&) {
        Entry* entry = find(event);
        devices_.removed_under_application(subject_of(entry), entry ? std::optional(entry->begin) : std::nullopt);
        if (entry != nullptr && entry->state == IdState::listening) lifecycle_.set_state(*entry, IdState::closed);
      },
      [&](const QpEvent& qp) { devices_.qp_event(event, qp, subject_of(find(event))); },
      [&](const PortEvent& port) { ports_.port_event(event, port); },
      [&](const InlineSizes& sizes) { devices_.inline_sizes(sizes, connection_of(event)); },
      [&](const CallReturned& returned) { call(event, returned, find(event)); },
      [&](const DestroyBegan&) {
        if (Entry* entry = find(event)) lifecycle_.destroyed(*entry);
      },
      [&](const DestroyTimedOut& timeout) {
        const Entry* entry = find(event);
        destroys_.application_timeout(event, timeout, entry ? entry->serial : 0, subject_of(entry));
      },
      [&](const DestroyEnded&) { destroys_.application_destroy_ended(event); },
      [](const Forked&) {},  // it only delays a ProcessExited
      [&](const Malformed&) { ledger_.anomaly(Anomaly::bad_value); });
  note_step(event);
  if (event.is<DestroyEnded>()) ids_.erase(key_of(event));
}

void ApplicationTracker::requested(const Event& event, Entry& entry) {
  lifecycle_.requested(entry);
  unanswered_.insert(key_of(event));
  if (unanswered_.size() > 2 * ledger_.options().max_ids) check_stalls();  // half of them are gone
}

void ApplicationTracker::note_step(const Event& event) {
  if (!ledger_.options().timeline || ledger_.authority().at(Source::tracefs, event.time)) return;
  if (event.is<DestroyTimedOut>() || event.is<PortEvent>() || event.is<Tick>()) return;
  if (const Entry* entry = find(event)) ledger_.step(entry->serial, entry->subject, application_step(event));
}

void ApplicationTracker::progress(const Event& event, const StepDone& done) {
  switch (done.step) {
    case Step::addr_resolved:
    case Step::route_resolved: {
      Entry& entry = find_or_adopt(event, IdState::connecting, Side::active);
      entry.resolved = true;
      lifecycle_.set_state(entry, entry.state);
      // The kernel has no event for the start of either, so these count whoever has authority.
      if (done.duration > 0 && ledger_.admits(entry.subject)) {
        lifecycle_.latency(entry.subject, done.step == Step::addr_resolved ? Phase::addr : Phase::route, done.duration);
      }
      return;
    }
    case Step::request_sent:
      return requested(event, find_or_adopt(event, IdState::connecting, Side::active));
    case Step::reply_sent:
      return;
    case Step::listening:
      lifecycle_.set_state(find_or_adopt(event, IdState::listening, Side::passive), IdState::listening);
      return;
    case Step::disconnecting:
      lifecycle_.set_state(find_or_adopt(event, IdState::established, Side::active), IdState::disconnecting);
      return;
    case Step::neighbour_changed:
      return lifecycle_.neighbour_changed(find_or_adopt(event, IdState::established, Side::active));
    case Step::multicast_joined:
      if (Entry* entry = find(event)) lifecycle_.set_state(*entry, IdState::closed);
      return;
  }
}

void ApplicationTracker::connect(const Event& event, const AttemptEnded& ended) {
  Entry* known = find(event);
  // The runtime ends each attempt once, so an end on an id that is not connecting belongs to a new life.
  Entry& entry = known && known->state == IdState::connecting ? *known : begin(event, IdState::connecting, ended.side);
  unanswered_.erase(key_of(event));
  entry.side = ended.side;
  entry.datagram = ended.datagram;
  if (ended.outcome == Outcome::established) entry.request = ended.handshake > 0 ? event.time - ended.handshake : 0;

  std::string explanation;
  if (entry.failed_errno != 0 && ended.outcome != Outcome::established) {
    explanation = call_name(entry.failed_call) + " had failed with " + describe_errno(entry.failed_errno);
  }
  lifecycle_.end_attempt(entry, ended.outcome, ended.status, explanation);
  // The kernel reported this reject already, without knowing why.
  const bool refused =
      ended.outcome == Outcome::rejected || (ended.outcome == Outcome::abandoned && ended.side == Side::passive);
  if (refused && !explanation.empty() && !lifecycle_.is_ours(entry)) {
    ledger_.notify(
        entry.subject,
        {.kind = FindingKind::reject_explained, .cause = std::string(name(entry.failed_call)), .reason = explanation});
  }
}

void ApplicationTracker::call(const Event& event, const CallReturned& returned, Entry* entry) {
  std::optional<Subject> unlisted;
  const Subject& subject = entry ? entry->subject : unlisted.emplace(owned_connection_of(event));
  if (entry != nullptr && returned.error != 0) {
    entry->failed_call = returned.call;
    entry->failed_errno = returned.error;
  }
  const bool counts = ledger_.admits(subject);
  const auto device = ledger_.labels().device(subject.device);
  if (counts && returned.wall >= 0)
    ledger_.metrics().observe(Metric::call_duration, {device, name(returned.call)}, returned.wall);
  const bool reported_as_stuck = returned.call == Call::destroy_id && returned.wall >= kDestroyTimeoutPeriod;
  if (returned.error != 0) {
    if (counts) ledger_.metrics().add(Metric::call_failures, {device, returned.call});
    ledger_.report(
        FactKind::device_symptom, subject,
        {.kind = FindingKind::call_failed,
         .about = call_name(returned.call),
         .cause = std::string(name(returned.call)),
         .reason = describe_errno(returned.error),
         .next_check =
             returned.call == Call::create_qp ? "check the QP's sizes against the device, and `ulimit -l`" : ""});
  } else if (returned.wall >= ledger_.options().slow_call && !reported_as_stuck) {
    ledger_.report(FactKind::device_symptom, subject,
                   {.kind = FindingKind::slow_call,
                    .about = call_name(returned.call),
                    .cause = std::string(name(returned.call)),
                    .reason = format_duration(returned.wall) + " wall, " + format_duration(returned.cpu) + " CPU, " +
                              counted(static_cast<std::uint64_t>(std::max(returned.callers, 1)), "concurrent caller")});
  }
}

// Exits come in bursts when a job ends, so they are gathered and the table is walked once for all of them.
void ApplicationTracker::process_exited(const Event& event) {
  constexpr std::size_t kMaxGathered = 4096;
  exited_.emplace(event.pid_namespace, event.pid);
  if (exited_.size() >= kMaxGathered || ids_.size() < kMaxGathered) advance();
}

void ApplicationTracker::advance() {
  if (!exited_.empty()) {
    sweep(ids_, [&](auto& item) {
      const bool exited = exited_.contains({item.first.pid_namespace, item.first.pid});
      if (exited) lifecycle_.destroyed(item.second);
      return exited;
    });
    exited_.clear();
  }
  check_stalls();
}

void ApplicationTracker::check_stalls() {
  std::erase_if(unanswered_, [&](const Key& key) {
    const auto known = ids_.find(key);
    if (known == ids_.end()) return true;
    Entry& entry = known->second;
    lifecycle_.check_stall(entry);
    return !may_stall(entry);
  });
}

void ApplicationTracker::clear() {
  ids_.clear();
  unanswered_.clear();
  exited_.clear();
}

}  // namespace cmwatch
