#include "probes/signals/record_layout.h"

#include <bit>

namespace cmwatch::signals {
namespace {

std::string_view slice(std::string_view record, std::size_t offset, std::size_t size) {
  return offset + size <= record.size() ? std::string_view(record.data() + offset, size) : std::string_view();
}

}  // namespace

bool RecordLayout::add(const Place& place) {
  static_assert(std::endian::native == std::endian::little);
  Place& slot = places_[static_cast<std::size_t>(&find(place.key) - places_.data())];
  if (slot.key != 0 || ++count_ >= places_.size()) return false;
  slot = place;
  slot.mask = place.size >= sizeof slot.mask ? UINT64_MAX : (std::uint64_t{1} << 8U * place.size) - 1;
  slot.sign = place.is_signed ? slot.mask ^ slot.mask >> 1U : 0;
  return true;
}

std::uint64_t RecordLayout::last_word(const Place& place, std::string_view record) {
  std::uint64_t word = 0;
  slice(record, place.offset, place.size).copy(reinterpret_cast<char*>(&word), sizeof word);
  return word;
}

std::string_view RecordLayout::bytes(std::uint64_t key, std::string_view record) const {
  const Place& place = find(key);
  if (!place.is_dynamic) return slice(record, place.offset, place.size);
  const auto where = static_cast<std::uint32_t>(number(key, record));
  return slice(record, where & 0xffffU, where >> 16U);
}

}  // namespace cmwatch::signals
