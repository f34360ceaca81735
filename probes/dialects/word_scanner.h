// Finds any of a few hundred words in one pass, at a cost that does not grow with their number. It hashes four bytes
// at every `Stride`th place, and compares only where some word has the same four at its rarest place.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "probes/events/text.h"

namespace cmwatch::dialect {

template <std::size_t Stride>
class WordScanner {
 public:
  struct Word {
    __uint128_t meaning;
    std::string text;
    std::size_t offset;  // of the four bytes
  };

  WordScanner() = default;
  explicit WordScanner(std::string_view list) { add(list, 0); }

  // `list` has '|' between its words.
  void add(std::string_view list, __uint128_t meaning) {
    while (!list.empty()) {
      const std::string_view text = take_until(list, '|');
      if (text.size() < kGram + Stride - 1) throw std::logic_error("a keyword is too short: " + std::string(text));
      const std::size_t rarest = rarest_place(text);
      for (std::size_t offset = rarest; offset < rarest + Stride; ++offset) {
        const std::size_t hash = hash_at(text.data() + offset);
        known_[hash] = 1;
        words_[hash % words_.size()].push_back({meaning, std::string(text), offset});
      }
    }
  }

  // The place of a word, in the first line that has one, for which `stop(place, word)` is true, or npos.
  template <typename Stop>
  std::size_t find(std::string_view text, Stop&& stop) const {
    for (std::size_t at = 0; at + kGram <= text.size(); at += kStep) {
      unsigned places = 0;
      while (at + kStep + kGram <= text.size() && (places = known_places(text.data() + at)) == 0) at += kStep;
      if (places == 0) places = known_places_at_end(text.substr(at));
      for (; places != 0; places &= places - 1) {
        const std::size_t place = at + Stride * static_cast<std::size_t>(std::countr_zero(places));
        for (const Word& word : words_[hash_at(text.data() + place) % words_.size()]) {
          const std::size_t start = place - word.offset;
          const std::size_t last = start + word.text.size() - 1;
          if (place < word.offset || last >= text.size() || text[last] != word.text.back()) continue;
          if (text[start] == word.text.front() && text.substr(start).starts_with(word.text) && stop(start, word))
            return start;
        }
      }
    }
    return std::string_view::npos;
  }

 private:
  static constexpr std::size_t kGram = 4;
  static constexpr std::size_t kStep = 8 * Stride;
  static constexpr unsigned kHashBits = 16;

  // By how common each character is in logs.
  static std::size_t rarest_place(std::string_view word) {
    constexpr std::string_view kCommon = " 0etaniorsl1:cd.mpu";
    std::pair<std::size_t, std::size_t> best;
    for (std::size_t at = 0; at + kGram + Stride - 1 <= word.size(); ++at) {
      std::size_t rarity = 0;
      for (const char c : word.substr(at, kGram + Stride - 1)) rarity += std::min(kCommon.find(c), kCommon.size());
      best = std::max(best, std::pair(rarity, at));
    }
    return best.second;
  }

  static std::size_t hash_at(const char* from) {
    std::uint32_t gram = 0;
    std::memcpy(&gram, from, kGram);
    return (gram * 0x9e3779b1U) >> (32 - kHashBits);
  }

  // A bit for each of the step's places.
  unsigned known_places(const char* from) const {
    const std::uint8_t* known = known_.data();
    unsigned places = 0;
#pragma GCC unroll 8
    for (std::size_t i = kStep; i > 0; i -= Stride) places = 2 * places + known[hash_at(from + i - Stride)];
    return places;
  }

  unsigned known_places_at_end(std::string_view text) const {
    unsigned places = 0;
    for (std::size_t i = 0; i < kStep && i + kGram <= text.size(); i += Stride) {
      places |= unsigned{known_[hash_at(text.data() + i)]} << i / Stride;
    }
    return places;
  }

  std::array<std::uint8_t, std::size_t{1} << kHashBits> known_{};
  std::array<std::vector<Word>, 1024> words_;
};

}  // namespace cmwatch::dialect
