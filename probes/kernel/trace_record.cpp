#include "probes/kernel/trace_record.h"

#include <event-parse.h>

#include "probes/common/handle.h"
#include "probes/events/text.h"

namespace cmwatch::kernel {

std::optional<RecordFormat> RecordFormat::parse(std::string_view text) {
  // Print formats use kernel helpers that the library may not know, and we print nothing.
  const std::string fields_only = std::string(text.substr(0, text.find("print fmt:"))) + "print fmt: \"\"\n";
  const Handle<tep_handle, tep_free> parser(tep_alloc());
  tep_event* event = nullptr;
  if (!parser || tep_parse_format(parser.get(), &event, fields_only.data(), fields_only.size(), "cmwatch") != 0) {
    return std::nullopt;
  }
  if (event->format.common_fields == nullptr) return std::nullopt;  // the library accepts a truncated file
  RecordFormat format;
  format.type = static_cast<std::uint16_t>(event->id);
  for (const tep_format_field* field : {event->format.common_fields, event->format.fields}) {
    for (; field != nullptr; field = field->next) {
      if (!format.add({key_of(field->name), static_cast<std::uint16_t>(field->offset),
                       static_cast<std::uint16_t>(field->size), (field->flags & TEP_FIELD_IS_SIGNED) != 0,
                       (field->flags & TEP_FIELD_IS_DYNAMIC) != 0}))
        return std::nullopt;
    }
  }
  return format;
}

std::string Record::text(const signals::Field& field) const {
  auto value = layout_->bytes(RecordFormat::key_of(field.name), record_);
  return std::string(take_until(value, '\0'));
}

}  // namespace cmwatch::kernel
