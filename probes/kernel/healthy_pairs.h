// An event that only begins a wait tells the agent nothing if that wait has ended well at once, and so is dropped or
// merged into the next. Whatever fails, or takes its time, keeps all its events.
#pragma once

#include <span>

#include "probes/events/event.h"

namespace cmwatch::kernel {

// Sets the events that are not needed to null. `events` are in time order.
void drop_healthy_pairs(std::span<Event*> events);

}  // namespace cmwatch::kernel
