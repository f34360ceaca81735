// What several silences have in common: a process that ended, a rail, or a port.
#pragma once

#include "agent/analysis/diagnosis/silences.h"

namespace cmwatch {

void take_silence(const Casework& work, Verdict& verdict, Silence& silence);
// Whether a signal ended it that is neither its own abort nor its launcher's.
bool is_struck(const Fact& end);
std::string describe_process(const Fact& end);
// How a process ended: "was killed by SIGSEGV".
std::string describe_end(const Fact& end);
// Whether the process had met a failure of its own when it ended.
bool ended_as_victim(const Casework& work, const Clue& end);

void find_ended_processes(Casework& work, const Silences& silences);
void find_rails(Casework& work, const Silences& silences);
void find_ports(Casework& work, const Silences& silences);

}  // namespace cmwatch
