#include "probes/kernel/trace_record.h"

#include <event-parse.h>

#include <cstring>

#include "probes/common/handle.h"
#include "probes/events/address.h"
#include "probes/events/text.h"

namespace cmwatch::kernel {
namespace {

template <typename Number>
Number load(std::string_view bytes) {
  Number value{};
  if (bytes.size() >= sizeof value) std::memcpy(&value, bytes.data(), sizeof value);
  return value;
}

template <typename Signed>
std::int64_t widen(std::string_view bytes, bool is_signed) {
  return is_signed ? std::int64_t{load<Signed>(bytes)} : std::int64_t{load<std::make_unsigned_t<Signed>>(bytes)};
}

}  // namespace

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
      const std::uint64_t key = key_of(field->name);
      format.fields_[bucket_of(key)].push_back(
          {key, field->name, static_cast<std::size_t>(field->offset), static_cast<std::size_t>(field->size),
           (field->flags & TEP_FIELD_IS_SIGNED) != 0, (field->flags & TEP_FIELD_IS_DYNAMIC) != 0});
    }
  }
  return format;
}

// Each record asks for its fields by name. A name's two ends and its size tell all but the longest apart.
std::uint64_t RecordFormat::key_of(std::string_view name) {
  const char* end = name.data() + name.size();
  if (name.size() >= 4)
    return std::uint64_t{load<std::uint32_t>({name.data(), 4})} << 32U | load<std::uint32_t>({end - 4, 4});
  if (name.size() >= 2)
    return std::uint64_t{load<std::uint16_t>({name.data(), 2})} << 32U | load<std::uint16_t>({end - 2, 2});
  return load<std::uint8_t>(name);
}

const RecordFormat::Field* RecordFormat::find(std::string_view name) const {
  const std::uint64_t key = key_of(name);
  for (const Field& field : fields_[bucket_of(key)]) {
    if (field.key == key && field.name.size() == name.size() && (name.size() <= sizeof key || field.name == name))
      return &field;
  }
  return nullptr;
}

std::uint16_t Record::type_of(std::string_view data) { return load<std::uint16_t>(data); }

std::string_view Record::slice(std::size_t offset, std::size_t size) const {
  return offset <= data_.size() && size <= data_.size() - offset ? data_.substr(offset, size) : std::string_view{};
}

std::string_view Record::raw(std::string_view field) const {
  const auto* found = format_.find(field);
  if (found == nullptr) return {};
  const auto fixed = slice(found->offset, found->size);
  if (!found->is_dynamic) return fixed;
  const auto place = load<std::uint32_t>(fixed);
  return slice(place & 0xffffU, place >> 16U);
}

[[gnu::flatten]] std::int64_t Record::number(const signals::Field& field,
                                             std::span<const std::string_view> /*names*/) const {
  const auto* found = format_.find(field.name);
  if (found == nullptr) return 0;
  const auto value = slice(found->offset, found->size);
  switch (value.size()) {
    case sizeof(std::int8_t):
      return widen<std::int8_t>(value, found->is_signed);
    case sizeof(std::int16_t):
      return widen<std::int16_t>(value, found->is_signed);
    case sizeof(std::int32_t):
      return widen<std::int32_t>(value, found->is_signed);
    default:
      return load<std::int64_t>(value);
  }
}

std::string Record::text(const signals::Field& field) const {
  auto value = raw(field.name);
  return std::string(take_until(value, '\0'));
}

std::string Record::address(const signals::Field& field) const { return format_address_bytes(raw(field.name)); }

}  // namespace cmwatch::kernel
