#include "agent/analysis/qp/qp_tracker.h"

#include <cerrno>

#include "agent/analysis/qp/setup_failures.h"
#include "probes/events/qp_setup.h"
#include "probes/events/status.h"
#include "probes/events/text.h"

namespace cmwatch {
namespace {

// NCCL's first pauses are 100 and 200 ms, and a try takes a second.
constexpr Nanos kLongestMoveRetry = 2 * kSecond;
constexpr Nanos kOwnersPeriod = 10 * kSecond;
constexpr std::size_t kMaxListedAtClosing = 64;
constexpr int kMovesTolerated = 4;
constexpr std::size_t kMaxRetriedMoves = 256;
constexpr std::uint32_t kFullSight = QpWatch::kListed | QpWatch::kRetries | QpWatch::kNoHiddenQps;
constexpr std::uint32_t kAnyCounter = QpWatch::kRetries | QpWatch::kRnrRetries | QpWatch::kOtherErrors;

}  // namespace

void QpTracker::consume(const Event& event) {
  handle<topic::qp>(
      event, [&](const QpMoved& move) { on_move(event, move); },
      [&](const QpDestroyed& destroyed) { end(destroyed.device_index, destroyed.qp, false); },
      [&](const IdDestroyed&) { on_id_destroyed(event); }, [&](const QpEvent& async) { on_async_event(event, async); },
      [&](const QpErrorsCounted& counted) { failures_.on_rise(event, counted); },
      [&](const QpListed& listed) { failures_.on_listed(event, listed); },
      [&](const QpDumpEnded& ended) { failures_.on_dump_ended(event, ended); },
      [&](const QpWatch& watch) { on_watch(watch); }, [&](const TrafficSeen& seen) { on_traffic(seen); },
      [&](const Coverage& coverage) { on_coverage(coverage); },
      [&](const Loss& loss) {
        if (loss.source == Source::tracefs || loss.source == Source::kprobe) qps_.last_gap = event.time;
      },
      [&](const InventoryBegan&) {
        for (auto& [index, device] : qps_.all()) device.present = false;
      },
      [&](const DeviceListed& listed) {
        if (QpDevice* device = qps_.at(listed.index)) {
          device->present = true;
          device->has_qps = listed.has_qps;
        }
      },
      [&](const InventoryEnded&) {
        // One in another network namespace is not listed, and still has QPs.
        std::erase_if(qps_.all(), [&](const auto& item) {
          const QpDevice& device = item.second;
          return !device.present && !failures_.is_busy(item.first) && (device.table.entries().empty() || device.watch);
        });
      });
}

void QpTracker::on_move(const Event& event, const QpMoved& move) {
  QpDevice* device = qps_.at(move.device_index);
  if (device == nullptr || !move.to || device->sees(QpWatch::kMisread)) return;
  if (move.error == ETIMEDOUT) return on_timed_out_move(event, move);
  if (move.error != 0) return on_failed_move(event, move, *device);
  if (move.remote != 0) {
    Qp qp = QpDevices::qp_of(event, move.remote, QpState::rts);
    qp.setup = move.setup;
    retried_moves_.erase({move.device_index, move.qp});
    qps_.put(*device, move.qp, qp);
    const Subject subject = qps_.subject_of(move.device_index, qp);
    ledger_.writer().note(FactKind::has_address, subject);
    ledger_.writer().note_setup(subject, qp.setup, move.qp, qp.remote);
  }
  if (is_closing(*move.to)) end(move.device_index, move.qp, move.to == QpState::err);
}

// NCCL repeats a move whose peer did not resolve, and mostly succeeds. So that is a failure only once the program has
// given up, or has met it several times.
void QpTracker::on_timed_out_move(const Event& event, const QpMoved& move) {
  const QpKey key{move.device_index, move.qp};
  RetriedMove& retried = retried_moves_[key];
  retried.last = event;
  if (++retried.failures >= kMovesTolerated || retried_moves_.size() > kMaxRetriedMoves) give_up_on_move(key);
}

void QpTracker::give_up_on_move(QpKey key) {
  const auto retried = retried_moves_.extract(key);
  QpDevice* device = retried ? qps_.at(key.first) : nullptr;
  if (device != nullptr) on_failed_move(retried.mapped().last, *retried.mapped().last.as<QpMoved>(), *device);
}

void QpTracker::give_up_on_moves(Nanos now) {
  for (auto at = retried_moves_.begin(); at != retried_moves_.end();) {
    const auto& [key, retried] = *at++;
    if (now - retried.last.time >= kLongestMoveRetry) give_up_on_move(key);
  }
}

void QpTracker::on_failed_move(const Event& event, const QpMoved& move, QpDevice& device) {
  Qp* known = device.table.find(move.qp);
  if (known != nullptr && std::exchange(known->failed, true)) return;
  Qp qp = known != nullptr ? *known : QpDevices::qp_of(event, move.remote, QpState::reset);
  if (known == nullptr) {
    qp.state = Qp::State::unconnected;
    qp.failed = true;
    qps_.put(device, move.qp, qp);
  }
  Subject subject = qps_.subject_of(move.device_index, qps_.with_its_connection(move.device_index, move.qp, qp));
  if (subject.destination.empty()) subject.destination = event.destination;
  failures_.count(subject, QpFailure::setup, 1);
  // A QP is made in RESET, so that is where one is that we have not seen move.
  const auto from = !move.from && move.to == QpState::init ? QpState::reset : move.from;
  Finding finding = ledger_.finding(
      FactKind::peer_symptom, subject,
      {.kind = FindingKind::qp_failed,
       .reason = "QP " + std::to_string(move.qp) + " could not move from " +
                 (from ? upper_case(name(from)) : "an unknown state") + " to " + upper_case(name(move.to)) + ": "});
  explain_move(ledger_.known_devices(), move, finding);
  ledger_.report(std::move(finding));
}

void QpTracker::end(std::uint32_t index, std::uint32_t number, bool stays) {
  QpDevice* device = qps_.at(index);
  if (device == nullptr) return;
  give_up_on_move({index, number});
  Qp* qp = device->table.find(number);
  QpEnding ending{.time = ledger_.time(), .number = number, .stays = stays};
  if (qp != nullptr && qp->state == Qp::State::ready) ending.ready = qps_.with_its_connection(index, number, *qp);
  device->table.note_ending(std::move(ending));
  if (!stays) {
    const bool is_owners_last = qp != nullptr && qp->state != Qp::State::unconnected && qp->owner.pid != 0 &&
                                device->table.owners().at(qp->owner) == 1;
    if (is_owners_last) note_closing(index, *device, *qp);
    device->table.erase(number);
  } else if (qp != nullptr && qp->state == Qp::State::ready) {
    device->table.set_state(*qp, Qp::State::error);
  }
}

// A program that closes and connects all the time is noted once a second.
void QpTracker::note_closing(std::uint32_t index, const QpDevice& device, const Qp& last) {
  Nanos& noted = closings_.at(std::uint64_t{index} << 32U | last.owner.pid);
  if (noted != 0 && ledger_.time() - noted < kSecond) return;
  noted = ledger_.time();
  Fact fact = ledger_.writer().about(FactKind::process_ended, qps_.subject_of(index, last));
  fact.status = kOnlyClosedQps;
  fact.service = 0;
  std::vector<QpRef> closed;
  device.table.latest_endings(4 * kMaxListedAtClosing, [&](const QpEnding& ending) {
    if (ending.ready && ending.ready->owner.pid == last.owner.pid && closed.size() < kMaxListedAtClosing)
      closed.push_back({ending.ready->destination.host(), ending.number, ending.ready->remote});
  });
  fact.qps = std::make_shared<QpList>(QpList{{{fact.owner, std::move(closed)}}});
  ledger_.writer().state(std::move(fact));
}

// So that a job that connected long ago, or before the agent started, is known to run here.
void QpTracker::note_owners(Nanos now) {
  if (!qps_.following || now - owners_noted_ < kOwnersPeriod) return;
  owners_noted_ = now;
  for (const auto& [index, device] : qps_.all()) {
    for (const auto& [owner, qps] : device.table.owners()) {
      ledger_.writer().state(FactKind::has_qps, {.device = ledger_.known_devices().name_of(index), .owner = owner});
    }
  }
}

// When a process exits, its ids may go before its QPs.
void QpTracker::on_id_destroyed(const Event& event) {
  const KernelId* id = qps_.following ? ids_.registry().find(event) : nullptr;
  if (id == nullptr || !is_connected(*id)) return;
  const auto index = qps_.index_of(id->subject.device);
  if (!index) return;
  QpTable& table = qps_.all()[*index].table;
  const Qp* qp = table.find(id->qp);
  if (qp != nullptr && qp->state == Qp::State::ready) table.put(id->qp, qps_.with_its_connection(*index, id->qp, *qp));
}

void QpTracker::on_async_event(const Event& event, const QpEvent& async) {
  Subject subject = connection_of(event);
  if (subject.device.empty()) subject.device = ledger_.known_devices().sole_device();
  const auto index = async.qp != 0 && event.origin == Origin::kprobe ? qps_.index_of(subject.device) : std::nullopt;
  Qp* qp = index ? qps_.all()[*index].table.find(async.qp) : nullptr;
  if (qp == nullptr) return device_tracker_.qp_event(event, async, subject);

  QpDevice& device = qps_.all()[*index];
  QpSuspect suspect{async.qp, qps_.with_its_connection(*index, async.qp, *qp), is_fatal(async.type)};
  // A QP with an SRQ raises this when it enters the error state, and we have seen no owner put it there.
  const bool fell_into_error = async.type == AsyncEvent::qp_last_wqe_reached && qp->state == Qp::State::ready &&
                               qps_.following && !qp->adopted && qp->since > qps_.last_gap;
  device_tracker_.qp_event(event, async, qps_.subject_of(*index, suspect.qp), fell_into_error || qp->failed);
  if (!fell_into_error && (!is_fatal(async.type) || qp->state != Qp::State::ready)) return;
  device.table.set_state(*qp, Qp::State::error);
  qp->failed = true;
  if (!event.replayed) failures_.on_alarm(*index, std::move(suspect));
}

void QpTracker::on_traffic(const TrafficSeen& seen) {
  ledger_.writer().note(FactKind::device_works, {.device = ledger_.known_devices().name_of(seen.device_index)});
  QpDevice* device = seen.qp != 0 ? qps_.at(seen.device_index) : nullptr;
  const Qp* qp = device != nullptr ? device->table.find(seen.qp) : nullptr;
  if (qp != nullptr && !qp->destination.empty())
    ledger_.writer().note(FactKind::data_flows, qps_.subject_of(seen.device_index, *qp), 0, Grade::counted);
}

void QpTracker::on_coverage(const Coverage& coverage) {
  if (coverage.source != Source::kprobe) return;
  const bool following = coverage.up && (coverage.abilities & ability::kQps) == ability::kQps;
  // What is known stays: when the kprobes are back, an inventory says which of it still holds.
  if (std::exchange(qps_.following, following) == following) return;
  qps_.last_gap = ledger_.time();
  for (auto& [index, device] : qps_.all()) device.inventoried = false;
}

void QpTracker::on_watch(const QpWatch& watch) {
  QpDevice* device = qps_.at(watch.device_index);
  if (device == nullptr) return;
  device->watch = watch;
  if (device->sees(QpWatch::kMisread)) device->table = {};
  // No dump will come.
  if (watch.sight == 0 && failures_.is_busy(watch.device_index))
    failures_.on_dump_ended({.time = ledger_.time()}, {.device_index = watch.device_index});
}

void QpTracker::advance(Nanos time) {
  give_up_on_moves(time);
  failures_.advance(time);
  note_owners(time);
}

void QpTracker::finish() {
  give_up_on_moves(kLatestTime);
  failures_.finish();
}

void QpTracker::clear() {
  finish();
  qps_.all().clear();
}

bool QpTracker::sees_failures() const {
  return qps_.following && std::ranges::all_of(qps_.all(), [](const auto& item) {
           const QpDevice& device = item.second;
           return !device.sees(QpWatch::kMisread) &&
                  (device.table.entries().empty() || device.sees(kAnyCounter | QpWatch::kListed));
         });
}

void QpTracker::describe(bool whole_input, bool devices_hidden, Snapshot& snapshot) const {
  const bool following = ledger_.authority().up(Source::kprobe, ability::kQps, whole_input);
  bool whole_host = following && !devices_hidden && ledger_.authority().up(Source::netlink, 0, whole_input);
  bool partly = following;
  if (const std::string& why = ledger_.authority().detail(Source::kprobe);
      !following && ledger_.authority().now(Source::kprobe)) {
    snapshot.qp_limits.push_back("no kprobes on QPs: " +
                                 (why.empty() ? "the kernel probe is of an older release" : why));
  }
  MetricSet& metrics = snapshot.metrics;
  for (const auto& [index, device] : qps_.all()) {
    if (!device.present) continue;
    const Name& device_name = ledger_.known_devices().name_of(index);
    const std::string_view label = ledger_.labels().known_device(device_name);
    const std::uint32_t sight = device.watch ? device.watch->sight : 0;
    const bool gauged = following && (sight & QpWatch::kListed) != 0 &&
                        (whole_input ? device.trusted_since != -kLatestTime : device.inventoried);
    whole_host = whole_host && gauged && !device.overflowed && (sight & kFullSight) == kFullSight;
    partly = partly || (sight & kAnyCounter) != 0;
    if (device.watch && !device.watch->limit.empty())
      snapshot.qp_limits.push_back(device_name.text() + ": " + printable(device.watch->limit, 512));
    if (device.overflowed)
      snapshot.qp_limits.push_back(device_name.text() + ": some QPs found no room; raise limits.qps");

    for (const auto& [cause, seen] : {std::pair{QpFailure::setup, following},
                                      {QpFailure::retry_exceeded, (sight & QpWatch::kRetries) != 0},
                                      {QpFailure::rnr_retry_exceeded, (sight & QpWatch::kRnrRetries) != 0},
                                      {QpFailure::other, gauged || (sight & QpWatch::kOtherErrors) != 0}}) {
      if (seen) metrics.at(Metric::qp_failures, {label, cause});
    }
    if (!whole_input)
      metrics.add(Metric::qps_unseen, {label},
                  device.has_qps && (!following || device.sees(QpWatch::kMisread)) ? 1 : 0);
    if (!gauged) continue;
    metrics.add(Metric::qps, {label, "ready"}, static_cast<double>(device.table.in_state(Qp::State::ready)));
    metrics.add(Metric::qps, {label, "error"}, static_cast<double>(device.table.in_state(Qp::State::error)));
  }
  metrics.set(Metric::coverage, {"qps"}, whole_host ? 2 : partly ? 1 : 0);
}

const Qp* QpTracker::qp_of(const KernelId& id) const {
  const auto index = qps_.following ? qps_.index_of(id.subject.device) : std::nullopt;
  if (!index) return nullptr;
  const auto& entries = qps_.all().at(*index).table.entries();
  const auto entry = entries.find(id.qp);
  if (entry == entries.end() || entry->second.state == Qp::State::unconnected) return nullptr;
  return qps_.id_of(*index, id.qp, entry->second) == &id ? &entry->second : nullptr;
}

void QpTracker::list(const RowSink& sink) const {
  const auto with_qp = [](ConnectionRow row, std::uint32_t number, const Qp& qp) {
    row.qp = number;
    row.remote_qp = qp.remote;
    row.qp_in_error = qp.state == Qp::State::error;
    row.failed = row.qp_in_error && qp.failed;
    return row;
  };
  if (ledger_.authority().now(Source::tracefs)) {
    ids_.registry().for_each([&](const KernelId& id) {
      const ConnectionRow row{.subject = id.subject, .state = id.state, .since = id.begin, .older = id.from_dump};
      if (const Qp* qp = qp_of(id)) return sink(with_qp(row, id.qp, *qp));
      if (is_listed(id)) sink(row);
    });
  }
  if (!qps_.following) return;
  for (const auto& [index, device] : qps_.all()) {
    for (const auto& [number, qp] : device.table.entries()) {
      if (qp.state == Qp::State::unconnected || qps_.id_of(index, number, qp) != nullptr) continue;
      sink(with_qp({.subject = qps_.subject_of(index, qp), .since = qp.since, .older = qp.adopted}, number, qp));
    }
  }
}

}  // namespace cmwatch
