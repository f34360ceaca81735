#include "agent/analysis/identity/census.h"

#include "agent/analysis/identity/connection.h"

namespace cmwatch {

void Census::Seat::leave() {
  if (Tally* tally = std::exchange(tally_, nullptr)) {
    --tally->states[number(state_)];
    tally->stalled -= stalled_ ? 1 : 0;
  }
  previous_->next_ = next_;
  next_->previous_ = previous_;
  previous_ = next_ = this;
}

void Census::update(Connection& connection) {
  Seat& seat = connection.seat;
  const bool connecting = connection.state == IdState::connecting;
  const bool only_a_look_up = connecting && connection.resolved && connection.request == 0;
  if (only_a_look_up || connection.state == IdState::idle || connection.state == IdState::closed) return seat.leave();

  Tally& tally = tallies_[ledger_.labels().known_device(connection.subject.device)];
  const bool stalled = connecting && connection.stalled;
  // An attempt that is still pending keeps its place in the ring.
  if (connecting && seat.tally_ != nullptr && seat.state_ == IdState::connecting) {
    --seat.tally_->states[number(IdState::connecting)];
    seat.tally_->stalled -= seat.stalled_ ? 1 : 0;
  } else {
    seat.leave();
    if (connecting) {
      seat.holder_ = &connection;
      seat.next_ = &pending_;
      seat.previous_ = std::exchange(pending_.previous_, &seat);
      seat.previous_->next_ = &seat;
    }
  }
  seat.tally_ = &tally;
  seat.state_ = connection.state;
  seat.stalled_ = stalled;
  ++tally.states[number(connection.state)];
  tally.stalled += stalled ? 1 : 0;
}

void Census::describe(Snapshot& snapshot) const {
  constexpr std::size_t kMaxPendingShown = 100;
  for (const auto& [label, tally] : tallies_) {
    for (const IdState state : kGaugedStates)
      snapshot.metrics.add(Metric::connections, {label, state}, tally.states[number(state)]);
    snapshot.metrics.add(Metric::connects_stalled, {label}, tally.stalled);
  }
  for (const Seat* seat = pending_.next_; seat != &pending_ && snapshot.pending.size() < kMaxPendingShown;
       seat = seat->next_) {
    snapshot.pending.push_back({seat->holder_->subject, seat->holder_->side, seat->holder_->begin});
  }
}

}  // namespace cmwatch
