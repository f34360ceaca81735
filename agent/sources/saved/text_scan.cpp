#include "agent/sources/saved/text_scan.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>

namespace cmwatch {
namespace {

// The compiler maps this to SSE2, NEON or VSX.
using Bytes = signed char __attribute__((vector_size(16)));
constexpr std::size_t kWidth = sizeof(Bytes);

Bytes load(const char* from) {
  Bytes bytes;
  std::memcpy(&bytes, from, kWidth);
  return bytes;
}

// A control character, an entity, or how line_cleaner.cpp's replacements begin. Progress bars are drawn with others.
template <typename Byte>
auto is_unusual(Byte byte, Byte next) {
  constexpr signed char kC2 = -0x3e, kE2 = -0x1e, kEF = -0x11, k89 = -0x77;
  return ((byte >= 0) & (byte < ' ') & (byte != '\n') & (byte != '\r')) | (byte == '&') | (byte == kC2) |
         (byte == kEF) | ((byte == kE2) & (next < k89));
}

bool any(Bytes bytes) {
  std::array<std::uint64_t, 2> halves{};
  std::memcpy(halves.data(), &bytes, kWidth);
  return (halves[0] | halves[1]) != 0;
}

}  // namespace

std::size_t count_lines(std::string_view text) {
  std::size_t lines = 0;
  while (text.size() >= kWidth) {
    const std::size_t vectors = std::min<std::size_t>(text.size() / kWidth, INT8_MAX);  // or a lane overflows
    Bytes counts{};
#pragma GCC unroll 4
    for (std::size_t i = 0; i < vectors; ++i) counts -= load(text.data() + i * kWidth) == '\n';
    for (std::size_t lane = 0; lane < kWidth; ++lane) lines += static_cast<std::uint8_t>(counts[lane]);
    text.remove_prefix(vectors * kWidth);
  }
  return lines + static_cast<std::size_t>(std::count(text.begin(), text.end(), '\n'));
}

std::size_t find_unusual(std::string_view text) {
  constexpr std::size_t kStep = 4 * kWidth;
  std::size_t at = 0;
  for (; at + kStep < text.size(); at += kStep) {
    const auto in_step = [&](auto test) {
      const char* from = text.data() + at;
      return any(test(from) | test(from + kWidth) | test(from + 2 * kWidth) | test(from + 3 * kWidth));
    };
    // Bytes above 127 are negative.
    if (in_step([](const char* from) { return ((load(from) < ' ') & (load(from) != '\n')) | (load(from) == '&'); }) &&
        in_step([](const char* from) { return is_unusual(load(from), load(from + 1)); }))
      break;
  }
  for (; at < text.size(); ++at) {
    if (is_unusual(static_cast<signed char>(text[at]),
                   static_cast<signed char>(text[std::min(at + 1, text.size() - 1)])) != 0)
      return at;
  }
  return std::string_view::npos;
}

}  // namespace cmwatch
