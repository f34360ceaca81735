// One host cannot tell a dead peer from a dead path. The peer's own facts can.
#pragma once

#include "agent/analysis/diagnosis/silences.h"

namespace cmwatch {

// Whether the host reported anything, or was watched, while the verdict's silences went on.
bool is_alive(const Casework& work, const Silences& silences, const Name& host, const Verdict& verdict);
// Turns a verdict on a peer into one on the path where the peer is known to have worked, or adds what shows it dead.
void ask_the_other_end(Casework& work, const Silences& silences, Verdict& verdict);
// Where a QP failed and its two ends were connected with different MTUs or GID types, that is the cause.
void compare_ends(Casework& work);
// A QP that breaks takes the connection of the program at its other end with it.
void take_other_ends(Casework& work);

}  // namespace cmwatch
