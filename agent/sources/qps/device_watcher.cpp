#include "agent/sources/qps/device_watcher.h"

#include <algorithm>
#include <utility>

namespace cmwatch {
namespace {

constexpr std::uint8_t kNcclAckTimeout = 20;  // also stands for the QPs whose move to RTS was not seen
constexpr std::uint8_t kUsualAckTimeout = 14;
constexpr std::uint8_t kLongestAckTimeout = 24;
constexpr std::int64_t kUsualRetries = 7;

// Of the values that are nearest to no change, so that a reading taken between two increments does no harm.
std::uint32_t confirmed(std::uint32_t before, std::uint32_t first, std::uint32_t second) {
  const std::int32_t one = rise(before, first);
  const std::int32_t two = rise(before, second);
  return before + static_cast<std::uint32_t>(std::clamp(0, std::min(one, two), std::max(one, two)));
}

// Soft-RoCE, whose counters have every packet, does not stop a QP's timer at an acknowledgement. It then fires on a
// healthy path too. There many packets arrive for each timeout, and next to none of them arrive twice.
bool has_spurious_timeouts(const ErrorLevels& before, const ErrorLevels& now) {
  constexpr std::int64_t kMany = 8;
  const std::int64_t repeated = rise(before.gaps, now.gaps);
  const std::int64_t fresh = rise(before.traffic, now.traffic) - repeated;
  return now.sent && fresh > kMany * (rise(before.ack_timeouts, now.ack_timeouts) + repeated);
}

}  // namespace

void DeviceWatcher::kprobes_changed(std::int64_t abilities) {
  qps_.kprobes_changed(abilities);
  listing_due_ = true;
}

void DeviceWatcher::look() {
  const auto looked = try_look();
  announce(looked ? "" : looked.error().message);
  penalty_ = looked ? 0 : std::clamp(2 * penalty_, kPeriod, WatchedDevice::kLongestRest);
  if (!looked) device_.hold_back(Delay::failing, penalty_);
}

Result<> DeviceWatcher::try_look() {
  if (!info_) {
    const auto info = device_.info();
    if (!info) return info.error();
    info_ = *info;
  }
  if (info_->iwarp) return {};
  const Nanos timed_out = activity_.timed_out;
  const std::optional<ErrorLevels> before = levels_;
  auto rose = count_errors();
  if (rose && !*rose)
    flows_.look(activity_.timed_out != timed_out && !(before && levels_ && has_spurious_timeouts(*before, *levels_)));
  qps_.set_device(info_->ports, levels_.has_value());
  qps_.check_kprobes();
  if (!(rose && *rose) && !listing_due_ && !qps_.inventory_is_due()) return rose ? Result<>() : rose.error();

  const Nanos began = device_.now();
  const auto dumped = qps_.list();
  const Nanos ended = device_.now();
  // What failed during the dump may be in it or not, so it is counted now and gets another dump.
  if (rose && dumped) rose = count_errors();
  listing_due_ = !dumped || (rose && *rose);
  device_.yield({.time = ended,
                 .origin = Origin::netlink,
                 .payload = QpDumpEnded{index_, dumped ? *dumped : QpDump::failed, ended - began}});
  if (!dumped) return dumped.error();
  return rose ? Result<>() : rose.error();
}

Result<std::optional<ErrorLevels>> DeviceWatcher::read_levels() {
  Nanos began = device_.now();
  const auto pay = [&](std::size_t queries) {
    const Nanos took = device_.now() - began;
    device_.pay(Query::counters, queries,
                took > WatchedDevice::kSlowAnswer ? WatchedDevice::kRestAfterSlowAnswer * took : 0);
    began = device_.now();
  };
  PortCounters total = device_.device_counters();
  if (!total.empty()) {
    pay(total.size());
    return error_levels(total);
  }
  for (std::uint32_t port = 1; info_ && port <= info_->ports; ++port) {
    const auto counters = device_.port_counters(port);
    pay(1);
    if (!counters) return Error{"cannot read its counters: " + counters.error().message};
    for (const auto& [counter, value] : *counters) total[counter] += value;
  }
  return error_levels(total);
}

std::optional<DeviceActivity> DeviceWatcher::read_activity() {
  const auto levels = levels_ ? read_levels().value_or({}) : std::nullopt;
  if (!levels) return std::nullopt;
  note_activity(*levels, device_.now(), levels->omits_sends);
  return activity_;
}

void DeviceWatcher::note_activity(const ErrorLevels& levels, Nanos time, bool reads_port) {
  const std::size_t qps = device_.known_qps(DeviceActivity::kKeepaliveQps).size();
  activity_.note(levels, time, qps);
  if (!reads_port && (qps == 0 || !activity_.needs_port_packets())) return;
  activity_.note_port_packets(device_.packets_sent(), qps);
  device_.pay(Query::counters, 1, 0);
}

// True if anything rose that a dump could explain.
Result<bool> DeviceWatcher::count_errors() {
  if (driver_unknown_) return false;
  const Nanos began = device_.now();
  const auto reading = read_levels();
  if (!reading) return reading.error();
  const std::optional<ErrorLevels>& known = *reading;
  driver_unknown_ = !known;
  if (!known) return false;
  ErrorLevels now = *known;
  note_activity(now, began, false);
  const ErrorLevels before = levels_.value_or(now);
  if (now.other != before.other) {  // it is a difference of counters
    const auto again = read_levels();
    if (!again) return again.error();
    now.other = confirmed(before.other, now.other, again->value_or(before).other);
  }
  const Nanos since = std::exchange(levels_read_, began);
  const std::uint32_t failures = now.retry_exceeded + now.rnr_retry_exceeded + now.other;
  const std::int32_t unseen = rise(device_.keep_failures(failures).value_or(failures), failures);
  if (!levels_ && unseen > 0)
    device_.yield(
        loss_event(began, Source::netlink, unseen, "a device counted failed QPs while the agent was stopped"));
  levels_ = now;
  if (rise(before.traffic, now.traffic) > 0) device_.heard_peers(since);

  const bool unanswered = (now.sight & QpWatch::kRetries) == 0 && follows_ack_timeouts(before, now, since);
  sample_loss(before, now, since);

  bool rose = false;
  for (const auto& [cause, level] : {std::pair{QpFailure::retry_exceeded, &ErrorLevels::retry_exceeded},
                                     {QpFailure::rnr_retry_exceeded, &ErrorLevels::rnr_retry_exceeded},
                                     {unanswered ? QpFailure::ack_timeouts : QpFailure::other, &ErrorLevels::other}}) {
    const std::int32_t count = rise(before.*level, now.*level);
    if (count <= 0) continue;
    const Nanos time = device_.now();
    device_.yield({.time = time,
                   .origin = Origin::netlink,
                   .payload = QpErrorsCounted{index_, cause, static_cast<std::uint32_t>(count), time - since}});
    rose = true;
  }
  if (rose || rise(before.hints, now.hints) <= 0) return rose;
  const Nanos time = device_.now();
  device_.yield(
      {.time = time, .origin = Origin::netlink, .payload = QpErrorsCounted{index_, QpFailure::other, 0, time - since}});
  return true;
}

// The timeout that exhausts a QP's retries is not counted, so its error comes one try after the last that is. An
// adapter may stretch a try to four times the QP's timeout.
bool DeviceWatcher::follows_ack_timeouts(const ErrorLevels& before, const ErrorLevels& now, Nanos since) {
  const Nanos timeout = Nanos{4096} << std::clamp(device_.longest_ack_timeout(), kNcclAckTimeout, kLongestAckTimeout);
  if (since - last_ack_timeout_ > 4 * timeout) unexplained_timeouts_ = 0;
  if (const std::int32_t timeouts = rise(before.ack_timeouts, now.ack_timeouts); timeouts > 0) {
    unexplained_timeouts_ += timeouts;
    last_ack_timeout_ = levels_read_;
  }
  if (unexplained_timeouts_ == 0 || rise(before.answered, now.answered) > 0) return false;
  unexplained_timeouts_ -=
      std::clamp<std::int64_t>(kUsualRetries * rise(before.other, now.other), 0, unexplained_timeouts_);
  return true;
}

// How long QPs have waited in vain since the last reading. A dead peer brings timeouts too, so they count only once
// they have outlasted two rounds of retries in which no QP failed. Soft-RoCE can retry for ever, so where the counters
// have every packet, some must have arrived too that were not duplicates.
Nanos DeviceWatcher::lasting_timeouts(const ErrorLevels& before, const ErrorLevels& now) {
  const std::uint8_t known = device_.longest_ack_timeout();
  const Nanos timeout = Nanos{4096} << std::min(known != 0 ? known : kUsualAckTimeout, kLongestAckTimeout);
  const std::int64_t count =
      std::int64_t{rise(before.ack_timeouts, now.ack_timeouts)} - rise(before.resent, now.resent);
  if (now.retry_exceeded != before.retry_exceeded || now.other != before.other) timeouts_seen_ = -kLatestTime;
  if (now.traffic - before.traffic > now.gaps - before.gaps || !now.sent) peers_heard_ = levels_read_;
  const Nanos lately = levels_read_ - 4 * std::max(timeout, kPeriod);
  if (count <= 0 || peers_heard_ < lately || has_spurious_timeouts(before, now)) return 0;
  if (std::exchange(timeouts_seen_, levels_read_) < lately) timeouts_began_ = levels_read_;
  return levels_read_ - timeouts_began_ >= 2 * (kUsualRetries + 1) * timeout
             ? std::min<std::int64_t>(count, UINT16_MAX) * timeout
             : 0;
}

// A link without loss yields nothing, and is asked nothing more, until the minute after its last loss is over.
void DeviceWatcher::sample_loss(const ErrorLevels& before, const ErrorLevels& now, Nanos since) {
  const auto yield = [&](LinkMeasure measure, std::int64_t amount, std::int64_t whole) {
    device_.yield({.time = device_.now(),
                   .origin = Origin::netlink,
                   .payload = LinkSampled{0, measure, std::max<std::int64_t>(amount, 0), whole}});
  };
  if (const auto gaps = rise(before.gaps, now.gaps); gaps > 0)
    yield(LinkMeasure::gaps, gaps, now.traffic - before.traffic);
  const std::int32_t resent = rise(before.resent, now.resent);
  const Nanos waited = lasting_timeouts(before, now);
  if (waited > 0) yield(LinkMeasure::ack_timeouts, waited, levels_read_ - since);
  if (resent > 0 || waited > 0) last_loss_ = levels_read_;
  const bool is_sampled = last_loss_ > levels_read_ - WatchedDevice::kLongestRest;
  const auto sent_before = std::exchange(sent_, now.sent);
  if (is_sampled && !now.sent && activity_.port_read == levels_read_) {
    sent_ = activity_.port_packets;
  } else if (is_sampled && !now.sent) {
    sent_ = device_.packets_sent();
    device_.pay(Query::counters, 1, 0);
  }
  if (is_sampled && sent_before && sent_ && sent_ != sent_before)
    yield(LinkMeasure::retransmissions, resent, *sent_ - *sent_before);
}

void DeviceWatcher::announce(std::string limits) {
  QpWatch watch{.device_index = index_, .sight = qps_.sight()};
  const auto add = [&](const std::string& limit) { limits += (limits.empty() || limit.empty() ? "" : "; ") + limit; };
  if (!limits.empty()) {
    // Nothing is counted while it lasts.
  } else if (info_ && info_->iwarp) {
    limits = "iWARP connects its QPs inside the driver";
  } else if (!levels_) {
    limits = "its driver has no error counters that cmwatch knows";
  } else {
    watch.sight |= levels_->sight;
    if ((watch.sight & QpWatch::kRetries) == 0)
      add("its driver does not count exceeded retries, so they show as `other`");
    if ((watch.sight & QpWatch::kNoHiddenQps) == 0) {
      add(qps_.follows_devx() ? "the state of a DEVX QP cannot be read, and DC QPs show only in its counters"
                              : "QPs made through DEVX show only in its counters");
    }
  }
  add(qps_.limit());
  watch.limit = limits;
  if (std::exchange(announced_, watch) != watch) {
    device_.yield({.time = device_.now(), .origin = Origin::netlink, .payload = watch});
  }
}

}  // namespace cmwatch
