// Binary trace records, read by field name through the format that tracefs publishes for each event.
#pragma once

#include <optional>

#include "probes/signals/fields.h"

namespace cmwatch::kernel {

struct RecordFormat : signals::RecordLayout {
  // From the text of an event's `format` file.
  static std::optional<RecordFormat> parse(std::string_view text);

  std::uint16_t type = 0;
};

class Record final : public signals::Fields {
 public:
  Record(const RecordFormat& format, std::string_view data) {
    layout_ = &format;
    record_ = data;
  }

  static std::uint16_t type_of(std::string_view data) {
    std::uint16_t type = 0;
    if (data.size() >= sizeof type) std::memcpy(&type, data.data(), sizeof type);
    return type;
  }
  std::string text(const signals::Field& field) const override;
};

}  // namespace cmwatch::kernel
