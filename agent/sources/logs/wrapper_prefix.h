// What job launchers and container runtimes put before each line of a program's output.
#pragma once

#include "agent/sources/logs/log_line.h"

namespace cmwatch {

// Takes one such prefix off the line's message, and keeps the rank or the pod that it names.
bool take_wrapper(LogLine& line);

}  // namespace cmwatch
