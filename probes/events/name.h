// Text that many records share. Equal names are one number, so a name is copied, hashed and compared as a number is.
// Unlike a TextId, it keeps its text for as long as it lives.
#pragma once

#include <compare>
#include <utility>

#include "probes/events/text_id.h"

namespace cmwatch {

class Name {
 public:
  Name() = default;
  Name(std::string_view text);
  Name(const std::string& text) : Name(std::string_view(text)) {}
  Name(const char* text) : Name(std::string_view(text)) {}
  // An event's text, made printable.
  Name(TextId text, std::size_t limit);
  Name(const Name& other) : number_(other.number_) {
    if (number_ != 0) hold();
  }
  Name(Name&& other) noexcept : number_(std::exchange(other.number_, 0)) {}
  Name& operator=(Name other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Name() {
    if (number_ != 0) release();
  }

  bool empty() const { return number_ == 0; }
  const std::string& text() const;
  operator std::string_view() const { return text(); }
  // No other name that exists now has the same.
  std::size_t hash() const { return number_; }
  bool operator==(const Name& other) const { return number_ == other.number_; }
  template <std::convertible_to<std::string_view> Other>
  requires(!std::same_as<Other, Name>) bool operator==(const Other& other) const {
    return text() == std::string_view(other);
  }
  // By the text, so that no order depends on which name came first.
  std::strong_ordering operator<=>(const Name& other) const {
    return *this == other ? std::strong_ordering::equal : text() <=> other.text();
  }

 private:
  void hold() const;
  void release() const;

  std::uint32_t number_ = 0;
};

}  // namespace cmwatch
