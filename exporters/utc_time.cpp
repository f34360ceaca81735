#include "exporters/utc_time.h"

#include <array>
#include <cstdio>
#include <ctime>

namespace cmwatch {

std::string format_utc(Nanos wall) {
  const std::time_t seconds = wall / kSecond;
  std::tm parts{};
  gmtime_r(&seconds, &parts);
  std::array<char, 48> text{};
  const std::size_t size = std::strftime(text.data(), text.size(), "%FT%T", &parts);
  std::snprintf(text.data() + size, text.size() - size, ".%03dZ", static_cast<int>(wall % kSecond / kMillisecond));
  return text.data();
}

}  // namespace cmwatch
