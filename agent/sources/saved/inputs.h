// Recognises each path by its content.
#pragma once

#include "agent/sources/saved/event_stream.h"

namespace cmwatch {

// The events of all the paths, in order of time. Throws InputError, as next() may.
std::unique_ptr<EventStream> open_inputs(const std::vector<std::string>& paths, ReadLog& log);

}  // namespace cmwatch
