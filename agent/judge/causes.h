// The rules that are more than a row. Each gives its candidates among the facts that no verdict has yet.
#pragma once

#include "agent/judge/state.h"

namespace cmwatch {

// The causes that a fact shows by itself, for the rows of one cause that stand together.
Candidates direct_causes(JudgeState& state, std::span<const rules::Row> rows);
Candidates switches(JudgeState& state);
Candidates flapping_links(JudgeState& state);
Candidates unequal_gids(JudgeState& state);
Candidates hosts_down(JudgeState& state);
Candidates unequal_mtus(JudgeState& state);
Candidates ended_processes(JudgeState& state);
// Of the failures that follow from no other, and then of any that are left.
Candidates first_timeouts(JudgeState& state);
Candidates other_timeouts(JudgeState& state);
Candidates stalls(JudgeState& state);
Candidates losses(JudgeState& state);
// The faults that an agent's log tells of, and that the facts of its host do not.
Candidates logged_faults(JudgeState& state);

// One row's facts on one device, host or server.
struct Group {
  Episode episode;
  Name device;
  std::uint8_t port = 0;
  bool has_several_devices = false;
};
std::vector<Group> group_facts(const JudgeState& state, std::span<const rules::Row> rows);

// Gives the verdict all that follows from its evidence.
void take_effects(JudgeState& state, Verdict& verdict);

}  // namespace cmwatch
