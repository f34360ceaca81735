// Where the fields of a signal's binary records are. It is made when the signal is armed, and a name that is written
// in the code becomes its key when that is compiled, so that reading a field compares no text.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <string_view>

namespace cmwatch::signals {

// A field that is missing, or that lies outside the record, reads as zero or empty.
class RecordLayout {
 public:
  struct Place {
    std::uint64_t key = 0;
    std::uint16_t offset = 0;
    std::uint16_t size = 0;
    bool is_signed = false;
    bool is_dynamic = false;  // holds the place and length of its data
    std::uint64_t mask = 0;   // of its bits, in a word that begins with it
    std::uint64_t sign = 0;
  };

  // A name's first and last four bytes and its size tell the fields of one record apart.
  [[gnu::always_inline]] static std::uint64_t key_of(std::string_view name) {
    std::array<std::uint32_t, 2> ends{};
    const std::size_t part = name.size() < 4 ? name.size() : 4;
    std::memcpy(&ends[0], name.data(), part);
    std::memcpy(&ends[1], name.data() + name.size() - part, part);
    return ((std::uint64_t{ends[0]} << 32U | ends[1]) + name.size()) * 0x9e3779b97f4a7c15;
  }

  // False if there is no room, or two names have one key.
  bool add(const Place& place);
  bool has(std::string_view name) const { return !name.empty() && find(key_of(name)).key != 0; }
  [[gnu::always_inline]] std::int64_t number(std::uint64_t key, std::string_view record) const {
    const Place& place = find(key);
    std::uint64_t word = 0;
    if (place.offset + sizeof word <= record.size()) {
      std::memcpy(&word, record.data() + place.offset, sizeof word);
    } else {
      word = last_word(place, record);
    }
    return static_cast<std::int64_t>(((word & place.mask) ^ place.sign) - place.sign);
  }
  std::string_view bytes(std::uint64_t key, std::string_view record) const;

 private:
  static std::uint64_t last_word(const Place& place, std::string_view record);
  const Place& find(std::uint64_t key) const {
    auto slot = static_cast<std::uint8_t>(key >> 56U);
    while (places_[slot].key != key && places_[slot].key != 0) ++slot;
    return places_[slot];
  }

  std::array<Place, 256> places_{};
  std::size_t count_ = 0;
};

}  // namespace cmwatch::signals
