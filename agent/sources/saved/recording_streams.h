// The agent's recordings and plain LTTng sessions, from any number of hosts.
#pragma once

#include "agent/sources/saved/event_stream.h"

namespace cmwatch {

// A stream for each series of chunks, to be merged. Throws InputError if none of the traces can be read.
std::vector<std::unique_ptr<EventStream>> open_recordings(const std::vector<std::string>& traces, ReadLog& log);

}  // namespace cmwatch
