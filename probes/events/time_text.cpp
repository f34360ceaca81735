#include "probes/events/time_text.h"

#include <algorithm>
#include <array>
#include <ctime>

namespace cmwatch {
namespace {

std::string fraction_of(Nanos time, int decimals) {
  const std::string digits = std::to_string(kSecond + time % kSecond).substr(1, static_cast<std::size_t>(decimals));
  return digits.empty() ? "" : "." + digits;
}

std::string calendar_text(Nanos time, const char* format, int decimals) {
  const std::time_t seconds = time / kSecond;
  std::tm parts{};
  std::array<char, 32> text{};
  std::strftime(text.data(), text.size(), format, gmtime_r(&seconds, &parts));
  return text.data() + fraction_of(time, decimals);
}

}  // namespace

std::string format_event_time(Nanos time, int decimals) {
  time = std::max<Nanos>(time, 0);
  if (is_calendar_time(time)) return calendar_text(time, "%F %T", decimals);
  return std::to_string(time / kSecond) + fraction_of(time, decimals) + " s";
}

std::string format_utc(Nanos wall) { return calendar_text(wall, "%FT%T", 3) + "Z"; }
std::string file_stamp(Nanos wall) { return calendar_text(wall, "%Y%m%dT%H%M%S", 3) + "Z"; }

}  // namespace cmwatch
