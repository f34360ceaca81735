// The fields of one hit of a signal, whether it comes as a binary record or as a line of trace text.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "probes/events/names.h"
#include "probes/events/socket_address.h"
#include "probes/signals/record_layout.h"

namespace cmwatch::signals {

// Where a value is. In a record it is `name`. In text it follows `marker` ("NAME=" if there is none; "^" is
// the start), and then `then`.
struct Field {
  std::string_view name;
  std::string_view marker{};
  std::string_view then{};
  int position = -1;  // among a kprobe's arguments, since whoever sets a kprobe names them
  bool optional = false;
};

// A field that is missing reads as zero or empty.
class Fields {
 public:
  virtual ~Fields() = default;

  // Text may spell a number as one of `names`.
  [[gnu::always_inline]] std::int64_t number(const Field& field, std::span<const std::string_view> names = {}) const {
    return layout_ != nullptr ? layout_->number(RecordLayout::key_of(field.name), record_)
                              : spelled(Field(field), names);
  }
  virtual std::string text(const Field& field) const = 0;
  [[gnu::always_inline]] SocketAddress address(const Field& field) const {
    return layout_ != nullptr ? SocketAddress::of_sockaddr(layout_->bytes(RecordLayout::key_of(field.name), record_))
                              : spelled_address(Field(field));
  }

  [[gnu::always_inline]] int int32(const Field& field) const { return static_cast<int>(number(field)); }
  [[gnu::always_inline]] std::uint32_t uint32(const Field& field) const {
    return static_cast<std::uint32_t>(number(field));
  }
  [[gnu::always_inline]] std::uint64_t uint64(const Field& field) const {
    return static_cast<std::uint64_t>(number(field));
  }
  template <typename Enum>
  [[gnu::always_inline]] std::optional<Enum> enumerator(const Field& field) const {
    return to_enum<Enum>(number(field, kNames<Enum>));
  }

 protected:
  virtual std::int64_t spelled(const Field& /*field*/, std::span<const std::string_view> /*names*/) const { return 0; }
  virtual SocketAddress spelled_address(const Field& /*field*/) const { return {}; }

  const RecordLayout* layout_ = nullptr;  // null for text
  std::string_view record_;
};

// What follows the signal's name on a line of tracefs, `trace-cmd report` or `perf script`.
class TextFields final : public Fields {
 public:
  explicit TextFields(std::string_view line) : line_(line) {}

  std::string text(const Field& field) const override;
  // False once a field that is not optional was missing: the line is cut short.
  bool complete() const { return complete_; }

 private:
  std::int64_t spelled(const Field& field, std::span<const std::string_view> names) const override;
  SocketAddress spelled_address(const Field& field) const override;
  std::string_view from(const Field& field) const;
  std::string_view word(const Field& field) const;
  std::string bytes(const Field& field) const;

  std::string_view line_;
  mutable bool complete_ = true;
};

}  // namespace cmwatch::signals
