// Binary trace records, read by field name through the format that tracefs publishes for each event.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "probes/signals/fields.h"

namespace cmwatch::kernel {

struct RecordFormat {
  struct Field {
    std::uint64_t key = 0;
    std::string name;
    std::size_t offset = 0;
    std::size_t size = 0;
    bool is_signed = false;
    bool is_dynamic = false;  // holds the place and length of its data
  };

  // From the text of an event's `format` file.
  static std::optional<RecordFormat> parse(std::string_view text);

  const Field* find(std::string_view name) const;
  bool has(std::string_view name) const { return find(name) != nullptr; }

  std::uint16_t type = 0;

 private:
  static constexpr unsigned kBucketBits = 7;
  static std::uint64_t key_of(std::string_view name);
  static std::size_t bucket_of(std::uint64_t key) { return key * 0x9e3779b97f4a7c15 >> (64 - kBucketBits); }

  std::array<std::vector<Field>, 1U << kBucketBits> fields_;
};

// A field that is missing, or that lies outside the record, reads as zero or empty.
class Record final : public signals::Fields {
 public:
  Record(const RecordFormat& format, std::string_view data) : format_(format), data_(data) {}

  static std::uint16_t type_of(std::string_view data);
  std::int64_t number(const signals::Field& field, std::span<const std::string_view> names = {}) const override;
  std::string text(const signals::Field& field) const override;
  std::string address(const signals::Field& field) const override;

 private:
  std::string_view slice(std::size_t offset, std::size_t size) const;
  std::string_view raw(std::string_view field) const;

  const RecordFormat& format_;
  std::string_view data_;
};

}  // namespace cmwatch::kernel
