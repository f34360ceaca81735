// The ways in which logs, and people, write a time. Each take_ function removes what it understood from `text`.
#pragma once

#include <optional>
#include <string_view>

#include "probes/events/event.h"

namespace cmwatch {

// From least to most informative. A time without a zone is read as UTC.
enum class Clock : std::uint8_t { none, boot, no_year, no_zone, utc };

inline constexpr std::string_view kBootTimeCaveat = "Times in seconds count from boot: they have no date or zone.";

struct Stamp {
  Nanos time = 0;
  Clock clock = Clock::none;
};

// "35.834548" or "35,834548".
std::optional<Nanos> take_seconds(std::string_view& text);
// Seconds since boot, or since 1970 if there are that many.
Stamp stamp_from_count(Nanos time);
// "2026-12-25T02:32:16,83+01:00", "Fri 2026-12-25 02:32:16 UTC", "Fri Dec 25 02:32:16 2026", "Dec 25 02:32:16" or
// "Dec25 02:32". A date without a year falls in the twelve months before `written`.
std::optional<Stamp> take_date(std::string_view& text, Nanos written);
// glog's "E0512 09:14:31.402118", with or without the year.
std::optional<Stamp> take_glog_date(std::string_view& text, Nanos written);
// The whole of `text`: any of the above, or a day alone.
std::optional<Stamp> parse_time(std::string_view text, Nanos written);

// What a person gives for --since: a time as above, a time ago such as -1h, or seconds.
std::optional<Nanos> parse_moment(std::string_view text, Nanos now);

}  // namespace cmwatch
