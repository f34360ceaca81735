// A verdict in words.
#pragma once

#include "agent/model/verdict.h"

namespace cmwatch {

// Its id is the one that the host of its first evidence gave it, or else that fact's own.
Fault fault_of(const Verdict& verdict);
std::string describe_process(const Fact& end);
// How a process ended: "was killed by SIGSEGV".
std::string describe_end(const Fact& end);
// "gpu-01, gpu-02 and 5 more"
std::string list_of(const std::set<std::string>& names);
std::string between(const Name& a, const Name& b);

}  // namespace cmwatch
