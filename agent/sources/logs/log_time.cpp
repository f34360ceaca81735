#include "agent/sources/logs/log_time.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <string>

#include "probes/events/text.h"
#include "probes/events/time_text.h"

namespace cmwatch {
namespace {

namespace chrono = std::chrono;

constexpr Nanos kMinute = 60 * kSecond;
constexpr Nanos kDay = kMinute * 60 * 24;

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_letter(char c) { return (c >= 'A' && c <= 'Z') || (c >= 'a' && c <= 'z'); }

bool take_one_of(std::string_view& text, std::string_view choices) {
  if (text.empty() || choices.find(text.front()) == std::string_view::npos) return false;
  text.remove_prefix(1);
  return true;
}

void skip_spaces(std::string_view& text) {
  while (text.starts_with(' ')) text.remove_prefix(1);
}

// -1 unless there are at least `fewest` digits; it reads at most `most`.
std::int64_t take_digits(std::string_view& text, std::size_t fewest, std::size_t most) {
  std::int64_t value = 0;
  std::size_t length = 0;
  for (; length < std::min(most, text.size()) && is_digit(text[length]); ++length) {
    value = value * 10 + (text[length] - '0');
  }
  if (length < fewest) return -1;
  text.remove_prefix(length);
  return value;
}

Nanos take_fraction(std::string_view& text) {
  if (text.size() < 2 || !is_digit(text[1]) || !take_one_of(text, ".,")) return 0;
  Nanos fraction = 0;
  for (Nanos unit = kSecond / 10; !text.empty() && is_digit(text.front()); unit /= 10) {
    fraction += unit * (text.front() - '0');
    text.remove_prefix(1);
  }
  return fraction;
}

std::optional<Nanos> take_time_of_day(std::string_view& text) {
  const auto hour = take_digits(text, 1, 2);
  const auto minute = take_one_of(text, ":") ? take_digits(text, 2, 2) : -1;
  const auto second = take_one_of(text, ":") ? take_digits(text, 2, 2) : 0;
  if (hour < 0 || hour > 23 || minute < 0 || minute > 59 || second < 0 || second > 60) return std::nullopt;
  return (hour * 60 + minute) * kMinute + second * kSecond + take_fraction(text);
}

// How far the zone is ahead of UTC.
std::optional<Nanos> take_zone(std::string_view& text) {
  if (take_one_of(text, "Z")) return 0;
  if (text.starts_with(" UTC") || text.starts_with(" GMT")) {
    text.remove_prefix(4);
    return 0;
  }
  auto rest = text.substr(text.starts_with(' ') ? 1 : 0);
  const int sign = rest.starts_with('-') ? -1 : 1;
  const auto hours = take_one_of(rest, "+-") ? take_digits(rest, 2, 2) : -1;
  if (hours < 0 || hours > 14) return std::nullopt;
  take_one_of(rest, ":");
  const auto minutes = std::max<std::int64_t>(take_digits(rest, 2, 2), 0);
  text = rest;
  return sign * (hours * 60 + minutes) * kMinute;
}

std::optional<Nanos> midnight(std::int64_t year, std::int64_t month, std::int64_t day) {
  if (year < 1970 || year > 2100 || month < 1 || day < 1) return std::nullopt;
  const auto date = chrono::year(static_cast<int>(year)) / static_cast<int>(month) / static_cast<int>(day);
  if (!date.ok()) return std::nullopt;
  return chrono::sys_days(date).time_since_epoch().count() * kDay;
}

std::optional<Stamp> take_numeric_date(std::string_view& text) {
  const auto year = take_digits(text, 4, 4);
  const auto month = take_one_of(text, "-/") ? take_digits(text, 2, 2) : -1;
  const auto day = midnight(year, month, take_one_of(text, "-/") ? take_digits(text, 2, 2) : -1);
  const auto time = day && take_one_of(text, "T _") ? take_time_of_day(text) : std::nullopt;
  if (!day || !time) return std::nullopt;
  const auto zone = take_zone(text);
  return Stamp{std::max<Nanos>(*day + *time - zone.value_or(0), 0), zone ? Clock::utc : Clock::no_zone};
}

int month_at(std::string_view text) {
  constexpr std::array<std::string_view, 12> kMonths{"Jan", "Feb", "Mar", "Apr", "May", "Jun",
                                                     "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"};
  const auto* month = std::find(kMonths.begin(), kMonths.end(), text.substr(0, 3));
  return month == kMonths.end() ? 0 : static_cast<int>(month - kMonths.begin()) + 1;
}

std::optional<Stamp> date_without_year(std::int64_t month, std::int64_t day, Nanos time, Nanos written) {
  const Nanos latest = written + 2 * kDay;  // the zone is unknown
  const int this_year = static_cast<int>(chrono::year_month_day(chrono::sys_days(chrono::days(latest / kDay))).year());
  for (int back = 0; back <= 4; ++back) {  // as far as the last 29 February
    const auto date = midnight(std::max(this_year, 1974) - back, month, day);
    if (date && (*date <= latest || back > 0)) return Stamp{*date + time, Clock::no_year};
  }
  return std::nullopt;
}

std::optional<Stamp> take_named_date(std::string_view& text, Nanos written) {
  const int month = month_at(text);
  if (month == 0) return std::nullopt;
  text.remove_prefix(3);
  skip_spaces(text);
  const auto day = take_digits(text, 1, 2);
  skip_spaces(text);
  const auto time = take_time_of_day(text);
  if (!time) return std::nullopt;

  auto rest = text;
  const auto year = take_one_of(rest, " ") ? take_digits(rest, 4, 4) : -1;
  if (const auto date = midnight(year, month, day); date && (rest.empty() || rest[0] == ']' || rest[0] == ' ')) {
    text = rest;
    return Stamp{*date + *time, Clock::no_zone};
  }
  return date_without_year(month, day, *time, written);
}

}  // namespace

std::optional<Nanos> take_seconds(std::string_view& text) {
  auto rest = text;
  const auto seconds = take_digits(rest, 1, 11);
  if (seconds < 0 || seconds >= kLatestTime / kSecond) return std::nullopt;
  const Nanos time = seconds * kSecond + take_fraction(rest);
  text = rest;
  return time;
}

Stamp stamp_from_count(Nanos time) { return {time, is_calendar_time(time) ? Clock::utc : Clock::boot}; }

std::optional<Stamp> take_date(std::string_view& text, Nanos written) {
  auto rest = text;
  const bool weekday = rest.size() > 4 && is_letter(rest[0]) && rest[3] == ' ' && month_at(rest) == 0;
  if (weekday) rest.remove_prefix(4);
  const auto stamp = !rest.empty() && is_digit(rest[0]) ? take_numeric_date(rest) : take_named_date(rest, written);
  if (stamp) text = rest;
  return stamp;
}

std::optional<Stamp> take_glog_date(std::string_view& text, Nanos written) {
  auto rest = text;
  const auto digits = take_one_of(rest, "IWEF") ? take_digits(rest, 4, 8) : -1;
  const auto time = digits >= 0 && take_one_of(rest, " ") ? take_time_of_day(rest) : std::nullopt;
  if (!time) return std::nullopt;
  const auto month = digits / 100 % 100;
  const auto date = midnight(digits / 10'000, month, digits % 100);
  const auto stamp =
      date ? Stamp{*date + *time, Clock::no_zone} : date_without_year(month, digits % 100, *time, written);
  if (stamp) text = rest;
  return stamp;
}

std::optional<Stamp> parse_time(std::string_view text, Nanos written) {
  text = trim(text);
  const std::string with_midnight = std::string(text) + " 00:00";
  for (std::string_view rest : {text, std::string_view(with_midnight)}) {
    if (const auto stamp = take_date(rest, written); stamp && rest.empty()) return stamp;
  }
  const auto seconds = take_seconds(text);
  if (!seconds || !(text.empty() || text == "s")) return std::nullopt;
  return stamp_from_count(*seconds);
}

std::optional<Nanos> parse_moment(std::string_view text, Nanos now) {
  const auto ago = text.starts_with('-') ? parse_duration(text.substr(1)) : std::nullopt;
  // Never so early that it would pass for a time since boot.
  if (ago && is_calendar_time(now - *ago)) return now - *ago;
  const auto stamp = parse_time(text, now);
  return stamp ? std::optional(stamp->time) : std::nullopt;
}

}  // namespace cmwatch
