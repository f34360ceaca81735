#include "agent/analysis/trackers/qp_tracker.h"

#include <cerrno>

#include "probes/events/address.h"
#include "probes/events/qp_setup.h"
#include "probes/events/status.h"
#include "probes/events/text.h"

namespace cmwatch {
namespace {

// NCCL's first pauses are 100 and 200 ms, and a try takes a second.
constexpr Nanos kLongestMoveRetry = 2 * kSecond;
constexpr int kMovesTolerated = 4;
constexpr std::size_t kMaxRetriedMoves = 256;
constexpr std::uint32_t kFullSight = QpWatch::kListed | QpWatch::kRetries | QpWatch::kNoHiddenQps;
constexpr std::uint32_t kAnyCounter = QpWatch::kRetries | QpWatch::kRnrRetries | QpWatch::kOtherErrors;

Explanation explain_move(const QpMoved& move) {
  const std::string error = describe_errno(move.error);
  if (move.to == QpState::rtr && move.error == ETIMEDOUT) {
    return {error + ": ARP or neighbour discovery got no answer",
            "check that the job uses the right GID index on both hosts, and that this address answers (`ip neigh`)"};
  }
  if (move.to == QpState::rtr && means_no_route(-move.error)) {
    return {error + ": no route leads from the QP's own GID to the peer's",
            "check the job's GID index, and `ip route get` from that GID's address"};
  }
  if (move.error == EINVAL || move.error == ENODATA) {
    return {error, "check the job's port, GID index, P_Key and MTU settings, and the order of its moves"};
  }
  return {error, "read the kernel log for the driver's error"};
}

}  // namespace

void QpTracker::consume(const Event& event) {
  handle<topic::qp>(
      event, [&](const QpMoved& move) { on_move(event, move); },
      [&](const QpDestroyed& destroyed) { end(destroyed.device_index, destroyed.qp, false); },
      [&](const IdDestroyed&) { on_id_destroyed(event); }, [&](const QpEvent& async) { on_async_event(event, async); },
      [&](const QpErrorsCounted& counted) { on_rise(event, counted); },
      [&](const QpListed& listed) { on_listed(event, listed); },
      [&](const QpDumpEnded& ended) { on_dump_ended(event, ended); }, [&](const QpWatch& watch) { on_watch(watch); },
      [&](const TrafficSeen& seen) { diagnosis_.carries_traffic(ledger_.known_devices().name_of(seen.device_index)); },
      [&](const Coverage& coverage) { on_coverage(coverage); },
      [&](const Loss& loss) {
        if (loss.source == Source::tracefs || loss.source == Source::kprobe) last_gap_ = event.time;
      },
      [&](const InventoryBegan&) {
        for (auto& [index, device] : devices_) device.present = false;
      },
      [&](const DeviceListed& listed) {
        if (Device* device = device_of(listed.index)) {
          device->present = true;
          device->has_qps = listed.has_qps;
        }
      },
      [&](const InventoryEnded&) {
        // One in another network namespace is not listed, and still has QPs.
        std::erase_if(devices_, [](const auto& item) {
          const Device& device = item.second;
          const bool busy = !device.rises.empty() || !device.dumps.empty() || !device.alarms.empty();
          return !device.present && !busy && (device.table.entries().empty() || device.watch);
        });
      });
}

QpTracker::Device* QpTracker::device_of(std::uint32_t index) {
  if (devices_.size() < DeviceRegistry::kMaxDevices || devices_.contains(index)) return &devices_[index];
  ledger_.anomaly(Anomaly::qp_untracked);
  return nullptr;
}

std::size_t QpTracker::size() const {
  std::size_t qps = 0;
  for (const auto& [index, device] : devices_) qps += device.table.entries().size();
  return qps;
}

bool QpTracker::put(Device& device, std::uint32_t number, Qp qp) {
  if (size() >= ledger_.options().max_qps && device.table.find(number) == nullptr) {
    ledger_.anomaly(Anomaly::qp_untracked);
    device.overflowed = true;
    return false;
  }
  device.table.put(number, std::move(qp));
  return true;
}

Qp QpTracker::qp_of(const Event& event, std::uint32_t remote, QpState state) {
  Subject subject = owned_connection_of(event);
  return {.owner = owners_.share({subject.pid, std::move(subject.process), std::move(subject.workload), subject.uid}),
          .path = paths_.share({std::move(subject.source), std::move(subject.destination)}),
          .since = event.time,
          .remote = remote,
          .state = state == QpState::err ? Qp::State::error : Qp::State::ready};
}

void QpTracker::on_move(const Event& event, const QpMoved& move) {
  Device* device = device_of(move.device_index);
  if (device == nullptr || !move.to || device->is_misread()) return;
  if (move.error == ETIMEDOUT) return on_timed_out_move(event, move);
  if (move.error != 0) return on_failed_move(event, move, *device);
  if (move.remote != 0) {
    Qp qp = qp_of(event, move.remote, QpState::rts);
    qp.devx = QpSetup::is_devx(move.setup);
    retried_moves_.erase({move.device_index, move.qp});
    put(*device, move.qp, qp);
    if (ledger_.options().joins_qps) ledger_.observer().on_qp({subject_of(move.device_index, qp), move.qp, qp.remote});
  }
  if (is_closing(*move.to)) end(move.device_index, move.qp, move.to == QpState::err);
}

// NCCL repeats a move whose peer did not resolve, and mostly succeeds. So that is a failure only once the program has
// given up, or has met it several times.
void QpTracker::on_timed_out_move(const Event& event, const QpMoved& move) {
  const QpKey key{move.device_index, move.qp};
  RetriedMove& retried = retried_moves_[key];
  retried.last = event;
  waiting_ = true;
  if (++retried.failures >= kMovesTolerated || retried_moves_.size() > kMaxRetriedMoves) give_up_on_move(key);
}

void QpTracker::give_up_on_move(const QpKey& key) {
  const auto retried = retried_moves_.extract(key);
  Device* device = retried ? device_of(key.first) : nullptr;
  if (device != nullptr) on_failed_move(retried.mapped().last, *retried.mapped().last.as<QpMoved>(), *device);
}

void QpTracker::give_up_on_moves(Nanos now) {
  std::vector<QpKey> due;
  for (const auto& [key, retried] : retried_moves_) {
    if (now - retried.last.time >= kLongestMoveRetry) due.push_back(key);
  }
  for (const QpKey& key : due) give_up_on_move(key);
  waiting_ = waiting_ || !retried_moves_.empty();
}

void QpTracker::on_failed_move(const Event& event, const QpMoved& move, Device& device) {
  Qp* known = device.table.find(move.qp);
  if (known != nullptr && std::exchange(known->failed, true)) return;
  Qp qp = known != nullptr ? *known : qp_of(event, move.remote, QpState::reset);
  if (known == nullptr) {
    qp.state = Qp::State::unconnected;
    qp.failed = true;
    put(device, move.qp, qp);
  }
  Subject subject = subject_of(move.device_index, with_its_connection(move.device_index, move.qp, qp));
  if (subject.destination.empty()) subject.destination = connection_of(event).destination;
  count(subject, QpFailure::setup, 1);
  if (!ledger_.selects(subject)) return;
  // A QP is made in RESET, so that is where one is that we have not seen move.
  const auto from = !move.from && move.to == QpState::init ? QpState::reset : move.from;
  const Explanation why = explain_move(move);
  ledger_.report({.kind = FindingKind::qp_failed,
                  .subject = std::move(subject),
                  .cause = std::string(name(QpFailure::setup)),
                  .reason = "QP " + std::to_string(move.qp) + " could not move from " +
                            (from ? upper_case(name(from)) : "an unknown state") + " to " + upper_case(name(move.to)) +
                            ": " + why.reason,
                  .next_check = std::string(why.next_check),
                  .status = -move.error});
}

void QpTracker::end(std::uint32_t index, std::uint32_t number, bool stays) {
  Device* device = device_of(index);
  if (device == nullptr) return;
  give_up_on_move({index, number});
  Qp* qp = device->table.find(number);
  QpEnding ending{.time = ledger_.time(), .number = number, .stays = stays};
  if (qp != nullptr && qp->state == Qp::State::ready) ending.ready = with_its_connection(index, number, *qp);
  device->table.note_ending(std::move(ending));
  if (!stays) {
    device->table.erase(number);
  } else if (qp != nullptr && qp->state == Qp::State::ready) {
    device->table.set_state(*qp, Qp::State::error);
  }
}

// When a process exits, its ids may go before its QPs.
void QpTracker::on_id_destroyed(const Event& event) {
  const KernelId* id = following_ ? kernel_.ids().find(event) : nullptr;
  if (id == nullptr || !is_connected(*id)) return;
  const auto index = index_of(id->subject.device);
  if (!index) return;
  QpTable& table = devices_[*index].table;
  const Qp* qp = table.find(id->qp);
  if (qp != nullptr && qp->state == Qp::State::ready) table.put(id->qp, with_its_connection(*index, id->qp, *qp));
}

void QpTracker::on_async_event(const Event& event, const QpEvent& async) {
  Subject subject = connection_of(event);
  if (subject.device.empty()) subject.device = ledger_.known_devices().sole_device();
  const auto index = async.qp != 0 && event.origin == Origin::kprobe ? index_of(subject.device) : std::nullopt;
  Qp* qp = index ? devices_[*index].table.find(async.qp) : nullptr;
  if (qp == nullptr) return device_tracker_.qp_event(event, async, std::move(subject));

  Device& device = devices_[*index];
  QpSuspect suspect{async.qp, with_its_connection(*index, async.qp, *qp), true};
  device_tracker_.qp_event(event, async, subject_of(*index, suspect.qp));
  if (!is_fatal(async.type) || qp->state != Qp::State::ready) return;
  device.table.set_state(*qp, Qp::State::error);
  qp->failed = true;
  if (event.replayed) return;
  device.alarms.emplace_back(event.time, std::move(suspect));
  waiting_ = true;
}

void QpTracker::on_coverage(const Coverage& coverage) {
  if (coverage.source != Source::kprobe) return;
  const bool following = coverage.up && (coverage.abilities & ability::kQps) == ability::kQps;
  // What is known stays: when the kprobes are back, an inventory says which of it still holds.
  if (std::exchange(following_, following) == following) return;
  last_gap_ = ledger_.time();
  for (auto& [index, device] : devices_) device.inventoried = false;
}

void QpTracker::on_watch(const QpWatch& watch) {
  Device* device = device_of(watch.device_index);
  if (device == nullptr) return;
  device->watch = watch;
  device->watch->limit = printable(watch.limit, 512);
  if (device->is_misread()) device->table = {};
  // No dump will come.
  if (watch.sight == 0 && !device->rises.empty())
    on_dump_ended({.time = ledger_.time()}, {.device_index = watch.device_index});
}

// An id can outlive its QP, whose number then goes to another.
KernelId* QpTracker::id_of(std::uint32_t index, std::uint32_t number, const Qp& qp) const {
  KernelId* id = kernel_.ids().find_by_qp(ledger_.known_devices().name_of(index), number);
  if (id == nullptr || (id->state == IdState::closed && !qp.adopted && id->seen < qp.since)) return nullptr;
  const bool other_process = qp.owner->pid != 0 && id->subject.pid != 0 && qp.owner->pid != id->subject.pid;
  return other_process ? nullptr : id;
}

Qp QpTracker::with_its_connection(std::uint32_t index, std::uint32_t number, Qp qp) {
  const KernelId* id = id_of(index, number, qp);
  if (id == nullptr) return qp;
  const Subject& subject = id->subject;
  if (!subject.destination.empty())
    qp.path = std::make_shared<const QpPath>(QpPath{subject.source, subject.destination});
  if (qp.owner->pid == 0 && !subject.process.empty())
    qp.owner = owners_.share({subject.pid, subject.process, subject.workload, subject.uid});
  qp.established = is_connected(*id);
  return qp;
}

Subject QpTracker::subject_of(std::uint32_t index, const Qp& qp) const {
  return {.source = qp.path->source,
          .destination = qp.path->destination,
          .device = ledger_.known_devices().name_of(index),
          .pid = qp.owner->pid,
          .process = qp.owner->process,
          .workload = qp.owner->workload,
          .uid = qp.owner->uid};
}

// A device that is added again keeps its name, and gets a higher index.
std::optional<std::uint32_t> QpTracker::index_of(const std::string& name) const {
  for (auto device = devices_.rbegin(); device != devices_.rend() && !name.empty(); ++device) {
    if (ledger_.known_devices().name_of(device->first) == name) return device->first;
  }
  return std::nullopt;
}

void QpTracker::clear() {
  finish();
  devices_.clear();
  kernel_time_ = 0;
}

void QpTracker::describe(bool whole_input, Snapshot& snapshot) const {
  const bool following = ledger_.authority().up(Source::kprobe, ability::kQps, whole_input);
  bool whole_host = following && !kernel_.hides_devices() && ledger_.authority().up(Source::netlink, 0, whole_input);
  bool partly = following;
  if (const std::string& why = ledger_.authority().detail(Source::kprobe);
      !following && ledger_.authority().now(Source::kprobe)) {
    snapshot.qp_limits.push_back("no kprobes on QPs: " +
                                 (why.empty() ? "the kernel probe is of an older release" : why));
  }
  MetricSet& metrics = snapshot.metrics;
  for (const auto& [index, device] : devices_) {
    if (!device.present) continue;
    const std::string& device_name = ledger_.known_devices().name_of(index);
    const std::string_view label = ledger_.known_device_label(device_name);
    const std::uint32_t sight = device.watch ? device.watch->sight : 0;
    const bool gauged = following && (sight & QpWatch::kListed) != 0 &&
                        (whole_input ? device.trusted_since != -kLatestTime : device.inventoried);
    whole_host = whole_host && gauged && !device.overflowed && (sight & kFullSight) == kFullSight;
    partly = partly || (sight & kAnyCounter) != 0;
    if (device.watch && !device.watch->limit.empty())
      snapshot.qp_limits.push_back(device_name + ": " + device.watch->limit);
    if (device.overflowed) snapshot.qp_limits.push_back(device_name + ": some QPs found no room; raise limits.qps");

    for (const auto& [cause, seen] : {std::pair{QpFailure::setup, following},
                                      {QpFailure::retry_exceeded, (sight & QpWatch::kRetries) != 0},
                                      {QpFailure::rnr_retry_exceeded, (sight & QpWatch::kRnrRetries) != 0},
                                      {QpFailure::other, gauged || (sight & QpWatch::kOtherErrors) != 0}}) {
      if (seen) metrics.at(Metric::qp_failures, {label, cause});
    }
    if (!whole_input)
      metrics.add(Metric::qps_unseen, {label}, device.has_qps && (!following || device.is_misread()) ? 1 : 0);
    if (!gauged) continue;
    metrics.add(Metric::qps, {label, "ready"}, static_cast<double>(device.table.in_state(Qp::State::ready)));
    metrics.add(Metric::qps, {label, "error"}, static_cast<double>(device.table.in_state(Qp::State::error)));
  }
  metrics.set(Metric::coverage, {"qps"}, whole_host ? 2 : partly ? 1 : 0);
}

const Qp* QpTracker::qp_of(const KernelId& id) const {
  const auto index = following_ ? index_of(id.subject.device) : std::nullopt;
  if (!index) return nullptr;
  const auto& entries = devices_.at(*index).table.entries();
  const auto entry = entries.find(id.qp);
  if (entry == entries.end() || entry->second.state == Qp::State::unconnected) return nullptr;
  return id_of(*index, id.qp, entry->second) == &id ? &entry->second : nullptr;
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
    kernel_.ids().for_each([&](const KernelId& id) {
      const ConnectionRow row{.subject = id.subject, .state = id.state, .since = id.begin, .older = id.from_dump};
      if (const Qp* qp = qp_of(id)) return sink(with_qp(row, id.qp, *qp));
      if (is_listed(id)) sink(row);
    });
  }
  if (!following_) return;
  for (const auto& [index, device] : devices_) {
    for (const auto& [number, qp] : device.table.entries()) {
      if (qp.state == Qp::State::unconnected || id_of(index, number, qp) != nullptr) continue;
      sink(with_qp({.subject = subject_of(index, qp), .since = qp.since, .older = qp.adopted}, number, qp));
    }
  }
}

}  // namespace cmwatch
