#include "probes/kernel/qp_move_filter.h"

namespace cmwatch::kernel {
namespace {

template <typename Payload>
std::uint64_t key_of(const Payload& about) {
  return std::uint64_t{about.device_index} << 32U | about.qp;
}

}  // namespace

bool QpMoveFilter::admit(Event& event) {
  if (auto* move = event.payload.as<QpMoved>()) {
    if (move->setup.devx && !is_devx_move(event, *move)) return false;
    return move->error != 0 ? failed(event, move->error) : moved(event, *move);
  }
  if (const auto* destroyed = event.as<QpDestroyed>()) {
    if (devx_.erase(key_of(*destroyed)) == 0 && destroyed->devx) return false;
    last_of_thread_.take(event.tid);
    while (states_.take(key_of(*destroyed))) {
    }
    held_.erase(key_of(*destroyed));
  } else if (const auto* loss = event.as<Loss>(); loss != nullptr && loss->source != Source::kmsg) {
    // What was lost may have been a later call of any thread, or the end of any QP.
    last_of_thread_ = {};
    states_ = {};
    held_.clear();
  }
  return true;
}

// The verbs send the firmware the same commands as DEVX does, from inside the thread's call that we have just seen.
bool QpMoveFilter::is_devx_move(const Event& event, const QpMoved& move) {
  const Event* last = last_of_thread_.find(event.tid);
  const QpMoved* before = last != nullptr ? last->as<QpMoved>() : nullptr;
  const bool same_move = before != nullptr && before->to == move.to;
  if (move.error != 0) return same_move && before->setup.devx;
  if (move.to != QpState::rtr) return devx_.contains(key_of(move));
  if (same_move && key_of(*before) == key_of(move) && !before->setup.devx) return false;
  if (devx_.size() < kMaxDevxQps) devx_.insert(key_of(move));
  return devx_.contains(key_of(move));
}

bool QpMoveFilter::moved(Event& event, QpMoved& move) {
  if (!move.to) {
    last_of_thread_.put(event.tid, {});
    return false;
  }
  const QpState to = *move.to;
  const std::uint64_t key = key_of(move);
  if (const QpState* state = states_.find(key)) move.from = *state;
  states_.put(key, to);
  last_of_thread_.put(event.tid, is_closing(to) ? Event{} : event);

  if (to == QpState::rtr && move.remote != 0) {
    if (!devx_.empty() && !move.setup.devx) devx_.erase(key);  // its destroy was lost
    if (held_.size() >= kMaxHeld) return true;
    held_.insert_or_assign(key, event);
    return false;
  }
  if (to != QpState::rts && !is_closing(to)) return false;
  auto held = held_.extract(key);
  if (!held) return is_closing(to) && move.from != to && move.from != QpState::init;
  const Event& earlier = held.mapped();
  event.destination = earlier.destination;
  if (event.source.empty()) event.source = earlier.source;
  event.pid = earlier.pid;
  event.uid = earlier.uid;
  event.process = earlier.process;
  event.workload = earlier.workload;
  move.remote = earlier.as<QpMoved>()->remote;
  const QpSetup at_rts = std::exchange(move.setup, earlier.as<QpMoved>()->setup);
  move.setup.ack_timeout = at_rts.ack_timeout;
  move.setup.retry_count = at_rts.retry_count;
  if (to == QpState::rts) last_of_thread_.put(event.tid, event);
  return true;
}

bool QpMoveFilter::failed(Event& event, int error) {
  const Event* last = last_of_thread_.find(event.tid);
  if (last == nullptr || !last->is<QpMoved>()) return false;
  const Nanos time = event.time;
  event = *last;
  event.time = time;
  last_of_thread_.put(event.tid, {});

  QpMoved& move = *event.payload.as<QpMoved>();
  move.error = error;
  if (move.to == QpState::rtr) held_.erase(key_of(move));
  while (states_.take(key_of(move))) {
  }
  if (move.from) states_.put(key_of(move), *move.from);
  return true;
}

void QpMoveFilter::release(Nanos now, const EventSink& sink) {
  for (auto held = held_.begin(); held != held_.end();) {
    if (now - held->second.time < kLongestMove) {
      ++held;
      continue;
    }
    held->second.time = now;
    sink(held->second);
    held = held_.erase(held);
  }
}

}  // namespace cmwatch::kernel
