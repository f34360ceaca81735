#include "probes/signals/record_layout.h"

namespace cmwatch::signals {
namespace {

std::string_view slice(std::string_view record, std::size_t offset, std::size_t size) {
  return offset + size <= record.size() ? std::string_view(record.data() + offset, size) : std::string_view();
}

template <typename Signed>
std::int64_t widen(const char* bytes, bool is_signed) {
  Signed value{};
  std::memcpy(&value, bytes, sizeof value);
  return is_signed ? std::int64_t{value} : static_cast<std::int64_t>(static_cast<std::make_unsigned_t<Signed>>(value));
}

}  // namespace

bool RecordLayout::add(const Place& place) {
  const Place& slot = find(place.key);
  if (slot.key != 0 || ++count_ >= places_.size()) return false;
  places_[static_cast<std::size_t>(&slot - places_.data())] = place;
  return true;
}

std::int64_t RecordLayout::number(std::uint64_t key, std::string_view record) const {
  const Place& place = find(key);
  const std::string_view value = slice(record, place.offset, place.size);
  if (value.size() == sizeof(std::int32_t)) return widen<std::int32_t>(value.data(), place.is_signed);
  if (value.size() >= sizeof(std::int64_t)) return widen<std::int64_t>(value.data(), true);
  if (value.size() == sizeof(std::int16_t)) return widen<std::int16_t>(value.data(), place.is_signed);
  return value.size() == sizeof(std::int8_t) ? widen<std::int8_t>(value.data(), place.is_signed) : 0;
}

std::string_view RecordLayout::bytes(std::uint64_t key, std::string_view record) const {
  const Place& place = find(key);
  if (!place.is_dynamic) return slice(record, place.offset, place.size);
  const auto where = static_cast<std::uint32_t>(number(key, record));
  return slice(record, where & 0xffffU, where >> 16U);
}

}  // namespace cmwatch::signals
