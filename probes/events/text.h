// Small pure helpers for reading and showing text.
#pragma once

#include <charconv>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace cmwatch {

// Valid UTF-8 without control characters: each other byte becomes \xNN. Longer input is cut at `limit` bytes.
std::string printable(std::string_view text, std::size_t limit = 256);
// "250 us", "1.25 ms", "77.7 s".
std::string format_duration(std::int64_t nanoseconds);
// "64 KiB", "1.5 MiB".
std::string format_size(std::int64_t bytes);
// "500ms", "1.5 s", "2m", "1h30m", "7d"; a bare number is seconds.
std::optional<std::int64_t> parse_duration(std::string_view text);
// "1 timeout", "2 timeouts".
std::string counted(std::uint64_t count, std::string_view noun);
std::string lower_case(std::string_view text);
std::string upper_case(std::string_view text);
std::string_view trim(std::string_view text);

inline bool contains(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

inline constexpr std::string_view kDigits = "0123456789";
inline bool is_digits(std::string_view text) { return !text.empty() && text.find_first_not_of(kDigits) == text.npos; }

// What follows the first `marker`; empty if there is none.
inline std::string_view after(std::string_view text, std::string_view marker) {
  const auto at = text.find(marker);
  return at == std::string_view::npos ? std::string_view{} : text.substr(at + marker.size());
}

inline std::string_view until_any(std::string_view text, std::string_view stops) {
  return text.substr(0, text.find_first_of(stops));
}

template <typename Number = std::int32_t>
std::optional<Number> leading_number(std::string_view text, int base = 10) {
  Number value{};
  if (std::from_chars(text.data(), text.data() + text.size(), value, base).ec != std::errc{}) return std::nullopt;
  return value;
}

// Removes and returns the text before the next `separator`, or all of it.
inline std::string_view take_until(std::string_view& text, char separator) {
  const auto at = text.find(separator);
  const auto part = text.substr(0, at);
  text.remove_prefix(at == std::string_view::npos ? text.size() : at + 1);
  return part;
}

}  // namespace cmwatch
