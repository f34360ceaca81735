// Times as text. Saved input counts either from 1970 or from a boot, and the size of the number tells which.
#pragma once

#include <string>

#include "probes/events/event.h"

namespace cmwatch {

// No host has been up for twenty years.
constexpr bool is_calendar_time(Nanos time) { return time > kSecond * 86'400 * 365 * 20; }

// "2026-12-25 02:32:16.834" in UTC, or "35.834 s" since boot; `decimals` is 0 to 9.
std::string format_event_time(Nanos time, int decimals = 3);
// "2026-12-25T02:32:16.834Z"
std::string format_utc(Nanos wall);
// "20261225T023216.834Z": sorts by time, and is safe in a file's name.
std::string file_stamp(Nanos wall);

}  // namespace cmwatch
