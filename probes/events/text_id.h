// Text as a number into the process's one table: devices, processes, workloads, and the few long texts of events.
// A daemon bounds the table with forget_unused(). A number whose text was forgotten reads as empty.
#pragma once

#include <concepts>
#include <cstdint>
#include <string>
#include <string_view>

namespace cmwatch {

class TextId {
 public:
  TextId() = default;
  TextId(std::string_view text);
  TextId(const std::string& text) : TextId(std::string_view(text)) {}
  TextId(const char* text) : TextId(std::string_view(text)) {}
  // For text that seldom repeats, such as a log's line. Whoever holds its last copy may call forget_if_unshared().
  static TextId unshared(std::string_view text);
  void forget_if_unshared() const;

  // Whether so much text has come that forget_unused() is due.
  static bool is_table_full();
  // Forgets what was neither made nor read since the last call. Who holds an event for long reads it in between.
  static void forget_unused();

  bool empty() const { return number_ == 0; }
  std::size_t hash() const { return number_; }
  const std::string& text() const;
  operator const std::string&() const { return text(); }
  operator std::string_view() const { return text(); }
  bool starts_with(std::string_view prefix) const { return text().starts_with(prefix); }

  bool operator==(const TextId& other) const {
    return number_ == other.number_ || (((number_ | other.number_) & kUnshared) != 0 && text() == other.text());
  }
  template <std::convertible_to<std::string_view> Other>
  requires(!std::same_as<Other, TextId>) bool operator==(const Other& other) const { return text() == other; }

 private:
  class Table;
  static constexpr std::uint32_t kUnshared = 1U << 31U;

  std::uint32_t number_ = 0;
};

}  // namespace cmwatch
