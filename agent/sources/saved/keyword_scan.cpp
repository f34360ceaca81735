#include "agent/sources/saved/keyword_scan.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>

namespace cmwatch {
namespace {

// The compiler maps this to SSE2, NEON or VSX.
using Bytes = unsigned char __attribute__((vector_size(16)));
constexpr std::size_t kWidth = sizeof(Bytes);

// From cm_destroy_id and the tracepoints; rpcrdma and nvmet_rdma; nvme, but not its disks; iser; rtrs; "INFO: task".
constexpr std::array<std::string_view, 6> kKeywords{"cm_", "rdma", "nvme ", "iser", "rtrs", "FO: t"};
constexpr std::size_t kPrefixLength = 3;  // of each keyword, which is all that the vectors compare

Bytes load(const char* from) {
  Bytes bytes;
  std::memcpy(&bytes, from, kWidth);
  return bytes;
}

bool prefix_starts_in_vector(const char* from) {
  const Bytes first = load(from);
  const Bytes second = load(from + 1);
  const Bytes third = load(from + 2);
  decltype(first == second) found{};
#pragma GCC unroll 8
  for (const auto keyword : kKeywords) {
    const auto letter = [&](std::size_t i) { return static_cast<unsigned char>(keyword[i]); };
    found |= (first == letter(0)) & (second == letter(1)) & (third == letter(2));
  }
  std::array<std::uint64_t, 2> halves{};
  std::memcpy(halves.data(), &found, kWidth);
  return (halves[0] | halves[1]) != 0;
}

bool starts_with_keyword(std::string_view text) {
  return std::any_of(kKeywords.begin(), kKeywords.end(),
                     [&](std::string_view keyword) { return text[0] == keyword[0] && text.starts_with(keyword); });
}

}  // namespace

std::size_t find_keyword(std::string_view text) {
  for (std::size_t at = 0; at < text.size();) {
    while (at + kWidth + kPrefixLength <= text.size() && !prefix_starts_in_vector(text.data() + at)) at += kWidth;
    for (const std::size_t end = std::min(at + kWidth, text.size()); at < end; ++at) {
      if (starts_with_keyword(text.substr(at))) return at;
    }
  }
  return std::string_view::npos;
}

std::size_t count_lines(std::string_view text) {
  std::size_t lines = 0;
  while (text.size() >= kWidth) {
    const std::size_t vectors = std::min<std::size_t>(text.size() / kWidth, UINT8_MAX);  // or a lane overflows
    Bytes counts{};
    for (std::size_t i = 0; i < vectors; ++i) counts -= reinterpret_cast<Bytes>(load(text.data() + i * kWidth) == '\n');
    for (std::size_t lane = 0; lane < kWidth; ++lane) lines += counts[lane];
    text.remove_prefix(vectors * kWidth);
  }
  return lines + static_cast<std::size_t>(std::count(text.begin(), text.end(), '\n'));
}

}  // namespace cmwatch
