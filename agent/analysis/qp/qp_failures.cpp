#include "agent/analysis/qp/qp_failures.h"

#include <algorithm>
#include <numeric>
#include <set>
#include <unordered_set>

#include "agent/analysis/qp/setup_failures.h"
#include "agent/analysis/qp/verbs_errors.h"
#include "probes/events/status.h"
#include "probes/events/text.h"

namespace cmwatch {
namespace {

constexpr Nanos kAlarmWait = 5 * kSecond;  // two readings of the counters
constexpr Nanos kFirstRetries = 40 * kSecond;
constexpr std::size_t kMaxWaitingDumps = 8;
constexpr std::size_t kMaxRises = 64;
constexpr std::size_t kNamesShown = 5;
constexpr std::size_t kMaxCandidates = 1024;

bool is_timeout(QpFailure cause) { return cause == QpFailure::retry_exceeded || cause == QpFailure::ack_timeouts; }

Explanation explain(QpFailure cause) {
  if (cause == QpFailure::retry_exceeded) {
    return {"ran out of retries without an acknowledgement",
            "check that the peer's host and its end of the job still run; if they do, test the path with full-size "
            "packets"};
  }
  if (cause == QpFailure::ack_timeouts) {
    return {"went into error while the device counted ACK timeouts, as it does when retries run out",
            explain(QpFailure::retry_exceeded).next_check};
  }
  if (cause == QpFailure::rnr_retry_exceeded) {
    return {"ran out of RNR retries: the peer answers, and has no receive posted",
            "look at the peer's program, which is slow or stuck; the network works"};
  }
  return {"went into error, for a reason that the device's counters do not give",
          "read the job's log for the status of its first failed completion, and the kernel log"};
}

std::string job_text(const Owner& owner) { return !owner.workload.empty() ? owner.workload.text() : owner.text(); }

std::string some_of(const std::set<std::string>& names) {
  std::string text;
  std::size_t shown = 0;
  for (auto at = names.begin(); at != names.end() && shown < kNamesShown; ++at)
    text += (shown++ == 0 ? "" : ", ") + *at;
  return names.size() > shown ? text + " and " + std::to_string(names.size() - shown) + " more" : text;
}

void keep_common(Endpoint& end, const Endpoint& other) {
  if (end != other) end = end.without_port() == other.without_port() ? end.without_port() : Endpoint();
}

void keep_common(Subject& subject, const Subject& other) {
  keep_common(subject.source, other.source);
  keep_common(subject.destination, other.destination);
  Owner& owner = subject.owner;
  if (owner.workload != other.owner.workload) owner.workload = {};
  if (owner.pid == other.owner.pid && owner.process == other.owner.process) return;
  owner = {.uid = owner.uid == other.owner.uid ? owner.uid : kUnknownUser, .workload = owner.workload};
}

// Of very many, one to each peer is enough.
std::shared_ptr<const QpList> list_of_qps(const std::vector<const QpSuspect*>& suspects, bool is_whole) {
  std::map<Owner, std::vector<QpRef>> by_owner;
  std::set<std::pair<Owner, Address>> listed;
  for (const QpSuspect* suspect : suspects) {
    const Qp& qp = suspect->qp;
    const bool is_new = listed.emplace(qp.owner, qp.destination.host()).second;
    if (listed.size() > kMaxCandidates) return nullptr;
    if (is_new || suspects.size() <= kMaxCandidates)
      by_owner[qp.owner].push_back({qp.destination.host(), suspect->number, qp.remote});
  }
  auto list = std::make_shared<QpList>(QpList{.is_whole = is_whole});
  for (auto& [owner, qps] : by_owner) list->owners.push_back({owner, std::move(qps)});
  return list->owners.empty() ? nullptr : list;
}

// The least of any of them; 0 if one's is not known.
Nanos retry_time_of(const std::vector<const QpSuspect*>& suspects) {
  constexpr Nanos kTimeoutUnit = 4096;
  Nanos least = suspects.empty() ? 0 : kLatestTime;
  for (const QpSuspect* suspect : suspects) {
    const QpSetup& setup = suspect->qp.setup;
    const unsigned timeout = setup.ack_timeout.value_or(0) % 32;
    least = std::min(least, timeout == 0 ? 0 : (kTimeoutUnit << timeout) * (setup.retry_count.value_or(0) + 1));
  }
  return least;
}

}  // namespace

QpFailures::Signs* QpFailures::signs_of(std::uint32_t index) {
  return qps_.at(index) != nullptr ? &signs_[index] : nullptr;
}

bool QpFailures::is_busy(std::uint32_t index) const {
  const auto device = signs_.find(index);
  return device != signs_.end() &&
         !(device->second.rises.empty() && device->second.dumps.empty() && device->second.alarms.empty());
}

void QpFailures::on_alarm(std::uint32_t index, QpSuspect suspect) {
  signs_[index].alarms.emplace_back(ledger_.time(), std::move(suspect));
  waiting_ = true;
}

// Counters are counted when they rise, however long the budget makes the dump take.
void QpFailures::on_rise(const Event& event, const QpErrorsCounted& counted) {
  Signs* device = signs_of(counted.device_index);
  if (device == nullptr) return;
  count({.device = ledger_.known_devices().name_of(counted.device_index)}, counted.cause, counted.count);
  if (device->rises.size() >= kMaxRises)
    settle(counted.device_index, *device, {.began = event.time, .ended = event.time});
  device->rises.push_back({event.time - counted.window, event.time, counted.cause, counted.count});
}

void QpFailures::count(const Subject& subject, QpFailure cause, std::uint64_t failures) {
  if (failures == 0 || !ledger_.admits(subject)) return;
  ledger_.metrics().add(
      Metric::qp_failures,
      {ledger_.labels().device(subject.device), cause == QpFailure::ack_timeouts ? QpFailure::other : cause},
      static_cast<double>(failures));
}

void QpFailures::on_listed(const Event& event, const QpListed& listed) {
  Signs* device = signs_of(listed.device_index);
  if (device == nullptr) return;
  // One more than the table takes, so that it knows when it is too small.
  if (device->listing.size() > ledger_.options().max_qps) return ledger_.anomaly(Anomaly::qp_untracked);
  device->listing.push_back({listed.qp, QpDevices::qp_of(event, listed.remote, listed.state)});
  device->listing.back().qp.adopted = true;
}

void QpFailures::on_dump_ended(const Event& event, const QpDumpEnded& ended) {
  Signs* device = signs_of(ended.device_index);
  if (device == nullptr) return;
  Dump dump{ended.listed, event.time - ended.took, event.time, std::exchange(device->listing, {})};
  std::erase_if(dump.qps, [&](const Listed& listed) { return listed.qp.since < dump.began; });  // of an agent that died
  if (device->dumps.size() >= kMaxWaitingDumps) {  // the kernel's events are far behind
    qps_.last_gap = event.time;
    settle(ended.device_index, *device, device->dumps.front());
    device->dumps.pop_front();
  }
  device->dumps.push_back(std::move(dump));
  waiting_ = true;
  advance(qps_.following ? kernel_time_ : event.time);
}

// A QP in error is no failure if its owner put it there, and the news of that may be behind the dump.
void QpFailures::advance(Nanos time) {
  if (qps_.following) kernel_time_ = time;
  if (!std::exchange(waiting_, false)) return;
  for (auto& [index, device] : signs_) {
    for (; !device.dumps.empty() && (device.dumps.front().ended <= time || !qps_.following); device.dumps.pop_front()) {
      settle(index, device, device.dumps.front());
    }
    const bool unexplained = !device.alarms.empty() && device.rises.empty() && device.dumps.empty();
    const Nanos old = time - kAlarmWait;
    if (unexplained && device.alarms.front().first <= old) settle(index, device, {.began = old, .ended = old});
    waiting_ = waiting_ || !device.dumps.empty() || !device.alarms.empty();
  }
}

void QpFailures::finish() {
  for (auto& [index, device] : signs_) {
    for (const Dump& dump : std::exchange(device.dumps, {})) settle(index, device, dump);
    settle(index, device, {.began = kLatestTime, .ended = kLatestTime});
  }
  signs_.clear();
  kernel_time_ = 0;
}

void QpFailures::settle(std::uint32_t index, Signs& signs, const Dump& dump) {
  const auto known = qps_.all().find(index);
  if (known == qps_.all().end()) return;
  QpDevice& device = known->second;
  const bool dumped = dump.listed != QpDump::failed;
  QpEvidence evidence;
  Nanos since = dump.began;
  for (; !signs.alarms.empty() && signs.alarms.front().first <= dump.ended; signs.alarms.pop_front()) {
    since = std::min(since, signs.alarms.front().first);
    evidence.failed.push_back(std::move(signs.alarms.front().second));
  }
  Rise last;
  bool was_hinted = false;
  std::erase_if(signs.rises, [&](const Rise& rise) {
    const bool due = rise.time <= dump.began || !dumped;
    if (!due && rise.since >= dump.ended) return false;  // it is the next dump's
    (due ? evidence.due : evidence.late)[number(rise.cause)] += rise.count;
    since = std::min(since, rise.since);
    was_hinted = was_hinted || rise.count == 0;
    if (!due) last = rise;
    return true;
  });
  evidence.complete = dumped && !device.overflowed &&
                      (!qps_.following || (qps_.last_gap < since && device.table.has_all_endings_since(since)));
  if (dumped) apply(index, device, dump, evidence);

  std::unordered_set<std::uint32_t> seen;
  for (const QpSuspect& suspect : evidence.failed) seen.insert(suspect.number);
  for (const QpSuspect& suspect : evidence.possible) seen.insert(suspect.number);
  device.table.endings_since(since, [&](const QpEnding& ending) {
    if (!ending.ready || ending.time > dump.ended || seen.erase(ending.number) > 0) return;
    evidence.possible.push_back({ending.number, *ending.ready});
  });

  // UCX gives each rank a QP to itself, which crosses no path and so does not run out of retries beside one that does.
  const auto is_to_itself = [](const QpSuspect& suspect) {
    return Subject{suspect.qp.source, suspect.qp.destination}.stays_on_host();
  };
  const std::uint64_t timed_out =
      evidence.due[number(QpFailure::retry_exceeded)] + evidence.due[number(QpFailure::ack_timeouts)];
  const auto to_others = std::ssize(evidence.possible) - std::ranges::count_if(evidence.possible, is_to_itself);
  const std::uint64_t due = std::accumulate(evidence.due.begin(), evidence.due.end(), std::uint64_t{0});
  if (timed_out == due && evidence.failed.size() + static_cast<std::size_t>(to_others) >= timed_out)
    std::erase_if(evidence.possible, is_to_itself);

  if (!dumped) {
    signs.unplaced += due;
  } else if (std::exchange(signs.unplaced, 0) > 0) {  // some of what it found was counted then
    std::move(evidence.failed.begin(), evidence.failed.end(), std::back_inserter(evidence.possible));
    evidence.failed.clear();
  }
  // The device met errors that it does not count as failures, and a program that aborts leaves no QP to be listed.
  if (was_hinted && due == 0 && evidence.failed.empty() && evidence.possible.size() <= kMaxRises) {
    for (const QpSuspect& suspect : evidence.possible) {
      Fact fact = ledger_.writer().about(FactKind::peer_symptom, qps_.subject_of(index, suspect.qp));
      fact.begin = std::min(since, fact.known);
      fact.finding = FindingKind::qp_failed;
      fact.count = 0;
      ledger_.writer().state(std::move(fact));
    }
  }
  const CounterMatch verdict = match_counters(evidence);
  count({.device = ledger_.known_devices().name_of(index)}, QpFailure::other, verdict.uncounted);
  for (const QpFailure cause : all<QpFailure>()) {
    if (const auto left = verdict.carried[number(cause)]) signs.rises.push_back({last.since, last.time, cause, left});
  }
  // It may have failed just after the reading before.
  const Nanos earliest = std::min(since, ledger_.time());
  const Nanos latest = dumped ? std::min(dump.ended, ledger_.time()) : ledger_.time();
  for (const QpShare& share : verdict.shares) report(index, device, share, {earliest, latest, dumped});
}

void QpFailures::apply(std::uint32_t index, QpDevice& device, const Dump& dump, QpEvidence& evidence) {
  // Only if no event was missed does "ready" in the table prove that the owner did not close a QP itself.
  const bool trusted = qps_.following && dump.listed == QpDump::errors && qps_.last_gap <= device.trusted_since;
  std::vector<QpSuspect>& suspects = trusted ? evidence.failed : evidence.possible;
  if (dump.listed != QpDump::errors) {
    device.inventoried = qps_.following;
    device.overflowed = false;
    device.trusted_since = dump.began;
  }
  std::unordered_map<std::uint32_t, const QpEnding*> ended;  // each number's first
  std::unordered_set<std::uint32_t> gone;
  device.table.endings_since(dump.began, [&](const QpEnding& ending) {
    ended[ending.number] = &ending;
    if (!ending.stays) gone.insert(ending.number);
  });

  for (const auto& [number, listed] : dump.qps) {
    const bool in_error = listed.state == Qp::State::error;
    Qp* known = device.table.find(number);
    if (const auto ending = ended.find(number); ending != ended.end()) {
      const auto& ready = ending->second->ready;
      if (in_error && ready && ending->second->time > listed.since) suspects.push_back({number, *ready});
      if (known != nullptr || gone.contains(number)) continue;
      if (qps_.put(device, number, listed)) device.table.set_state(*device.table.find(number), Qp::State::error);
      continue;
    }
    if (known != nullptr && known->since > dump.began) continue;
    if (known == nullptr || known->remote != listed.remote || known->state == Qp::State::unconnected) {
      if (!device.table.has_all_endings_since(dump.began)) {
        ledger_.anomaly(Anomaly::qp_untracked);
        continue;
      }
      qps_.put(device, number, listed);
      if (in_error) evidence.possible.push_back({number, qps_.with_its_connection(index, number, listed)});
      ledger_.writer().note_listed(qps_.subject_of(index, listed), number, listed.remote);
    } else if (known->state != listed.state && (in_error || !trusted)) {
      Qp suspect = *known;
      if (suspect.owner.process.empty()) suspect.owner = listed.owner;
      if (in_error) suspects.push_back({number, qps_.with_its_connection(index, number, suspect)});
      device.table.set_state(*known, listed.state);
      known->failed = in_error && trusted;
    }
  }
  // Without the kprobes, the table holds only the QPs in error, so that none is blamed twice.
  if (dump.listed != QpDump::all && qps_.following) return;
  std::unordered_set<std::uint32_t> numbers;
  for (const Listed& listed : dump.qps) numbers.insert(listed.number);
  const auto vanished = device.table.erase_if([&](std::uint32_t number, const Qp& qp) {
    return qp.since < (qp.setup.devx ? qps_.last_gap : dump.began) && !numbers.contains(number);
  });
  if (vanished > 0 && qps_.following) ledger_.anomaly(Anomaly::qp_vanished, static_cast<double>(vanished));
}

Finding QpFailures::describe(const QpShare& share, const Subject& subject, std::string reason, Reading reading,
                             bool certain) const {
  const FactKind kind = is_timeout(share.cause)                        ? FactKind::retries_exceeded
                        : share.cause == QpFailure::rnr_retry_exceeded ? FactKind::not_ready
                                                                       : FactKind::qp_broke;
  Finding finding = ledger_.finding(fact_of_failed_qp(kind, subject), subject,
                                    {.kind = FindingKind::qp_failed,
                                     .cause = std::string(name(share.cause)),
                                     .reason = std::move(reason),
                                     .next_check = std::string(explain(share.cause).next_check)});
  Fact& fact = finding.fact;
  fact.grade = certain ? Grade::counted : Grade::inferred;
  fact.known = fact.last = reading.known;
  fact.begin = std::min(reading.since, reading.known);
  return finding;
}

void QpFailures::report(std::uint32_t index, const QpDevice& device, const QpShare& share, Reading reading) {
  const bool none_hidden = qps_.following && device.sees(QpWatch::kNoHiddenQps);
  const bool certain = share.seen || (share.has_all_candidates && none_hidden);
  if (share.has_all_candidates && share.count == share.among.size())
    return report_known(index, share, certain, reading);

  Subject subject{.device = ledger_.known_devices().name_of(index)};
  std::set<std::string> jobs;
  std::set<std::string> peers;
  for (const QpSuspect* suspect : share.among) {
    const Subject own = qps_.subject_of(index, suspect->qp);
    if (share.has_all_candidates && suspect == share.among.front()) subject = own;
    keep_common(subject, own);
    jobs.insert(job_text(suspect->qp.owner));
    peers.emplace(own.destination.empty() ? "an unknown peer" : own.destination.host_text());
  }
  // Netlink cannot show that a QP of DEVX is in error, so any of those may be meant.
  std::deque<QpSuspect> unlisted;
  std::vector<const QpSuspect*> candidates = share.among;
  for (const auto& [number, qp] : device.table.entries()) {
    if (!share.has_all_candidates && qps_.following && qp.setup.devx && qp.state == Qp::State::ready)
      candidates.push_back(&unlisted.emplace_back(QpSuspect{number, qp}));
  }
  const bool is_whole = share.has_all_candidates || (!unlisted.empty() && reading.dumped && !device.overflowed &&
                                                     qps_.last_gap <= device.trusted_since);
  std::string reason = counted(share.count, "QP") + " " + explain(share.cause).reason;
  if (share.has_all_candidates) {
    reason += ", out of " + std::to_string(share.among.size()) + (share.seen ? " found in error" : " that ended then") +
              ", which belong to " + some_of(jobs) + " and lead to " + some_of(peers);
  } else {
    if (qps_.following) {
      for (const auto& [owner, qps] : device.table.owners()) jobs.insert(job_text(owner));
    }
    reason += reading.dumped ? "; no QP that the kernel lists accounts for it" : "; the device's QPs could not be read";
    if (!jobs.empty()) reason += "; QPs there belonged to " + some_of(jobs);
  }
  Finding finding =
      describe(share, subject, std::move(reason), reading, certain && share.cause != QpFailure::ack_timeouts);
  finding.fact.retry_time = retry_time_of(candidates);
  finding.fact.qps = list_of_qps(candidates, is_whole);
  finding.fact.count = share.count;
  ledger_.report(std::move(finding));
}

// One finding for each owner and peer.
void QpFailures::report_known(std::uint32_t index, const QpShare& share, bool certain, Reading reading) {
  std::map<std::pair<Owner, Address>, std::vector<const QpSuspect*>> groups;
  for (const QpSuspect* suspect : share.among)
    groups[{suspect->qp.owner, suspect->qp.destination.host()}].push_back(suspect);
  for (const auto& [key, group] : groups) {
    const QpSuspect& first = *group.front();
    Subject subject = qps_.subject_of(index, first.qp);
    for (const QpSuspect* suspect : group) keep_common(subject, qps_.subject_of(index, suspect->qp));
    const bool told = share.cause == QpFailure::other &&
                      std::all_of(group.begin(), group.end(), [](const auto* s) { return s->reported; });
    if (!told) {
      std::string reason = "QP " + std::to_string(first.number) + " (remote " + std::to_string(first.qp.remote) + ") ";
      if (group.size() > 1) reason += "and " + std::to_string(group.size() - 1) + " more ";
      reason += explain(share.cause).reason;
      if (!share.seen)
        reason += qps_.following ? ", going by the device's counter: no other QP ended or was in error then"
                                 : ", going by the device's counter: no other QP was newly in error";
      Finding finding = describe(share, subject, reason + describe_setup(first.qp.setup), reading, certain);
      Fact& fact = finding.fact;
      fact.detail = share.cause;
      fact.age = first.qp.adopted ? 0 : std::max<Nanos>(reading.known - first.qp.since, 1);
      fact.retry_time = retry_time_of(group);
      fact.qps = list_of_qps(group, true);
      fact.count = group.size();
      const bool never_worked = !first.qp.adopted && ledger_.time() - first.qp.since < kFirstRetries;
      const bool is_of_gid = never_worked && is_timeout(share.cause) &&
                             blame_link_local_gid(ledger_.known_devices(), first.qp.setup, finding);
      if (!is_of_gid && share.cause == QpFailure::ack_timeouts) fact.grade = Grade::inferred;
      ledger_.report(std::move(finding));
    }
    for (const QpSuspect* suspect : group) {
      if (!suspect->qp.established) continue;
      const Subject own = qps_.subject_of(index, suspect->qp);
      KernelId* id = qps_.id_of(index, suspect->number, suspect->qp);
      if (id != nullptr && id->subject.source == own.source) ids_.qp_failed(*id);
      ids_.lifecycle().lost_its_qp(own);
    }
  }
}

}  // namespace cmwatch
