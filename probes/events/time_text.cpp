#include "probes/events/time_text.h"

#include <algorithm>
#include <array>
#include <ctime>

namespace cmwatch {

std::string format_event_time(Nanos time, int decimals) {
  time = std::max<Nanos>(time, 0);
  const std::time_t seconds = time / kSecond;
  const std::string digits = std::to_string(kSecond + time % kSecond).substr(1, static_cast<std::size_t>(decimals));
  const std::string fraction = digits.empty() ? "" : "." + digits;
  if (!is_calendar_time(time)) return std::to_string(seconds) + fraction + " s";
  std::tm parts{};
  std::array<char, 32> text{};
  std::strftime(text.data(), text.size(), "%F %T", gmtime_r(&seconds, &parts));
  return text.data() + fraction;
}

}  // namespace cmwatch
