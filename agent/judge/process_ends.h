// Who ended before whom. That tells the first failures of a job from those that only follow.
#pragma once

#include "agent/judge/state.h"

namespace cmwatch {

// Whether a signal ended it that is neither its own abort nor its launcher's.
bool killed_by_signal(const Fact& end);
// Whether it exited with an error, was killed, or logged why it ended.
bool ended_badly(const Fact& end);
// Whether its launcher or a person stopped it, with the rest of its job, whose other ends these may be.
bool was_stopped(const Fact& end, const std::function<bool(const std::function<bool(const Fact&)>&)>& any_end_of_job);
// The boot that shows that the target was down when the QP failed, or the failure itself if the scheduler shows it.
const Fact* proof_of_outage(const PlacedFact& failure, const Target& target);
// Whether a signal had ended a process at its other end.
bool follows_a_kill(const JudgeState& state, const FactRef& failure);

// Sets FactRef::is_victim and FactRef::follows.
void mark_what_follows(JudgeState& state);

}  // namespace cmwatch
