// Text that many facts share. Equal names are one object, so a name is copied, hashed and compared as a number is.
#pragma once

#include <compare>
#include <memory>
#include <string>
#include <string_view>

namespace cmwatch {

class Name {
 public:
  Name() = default;
  Name(std::string_view text);
  Name(const std::string& text) : Name(std::string_view(text)) {}
  Name(const char* text) : Name(std::string_view(text)) {}

  bool empty() const { return !text_; }
  const std::string& text() const;
  std::size_t hash() const { return reinterpret_cast<std::uintptr_t>(text_.get()) >> 4U; }
  bool operator==(const Name& other) const { return text_ == other.text_; }
  // By the text, so that no order depends on which name came first.
  std::strong_ordering operator<=>(const Name& other) const {
    return *this == other ? std::strong_ordering::equal : text() <=> other.text();
  }

 private:
  std::shared_ptr<const std::string> text_;
};

}  // namespace cmwatch
