#include "probes/engine/inline_sizes.h"

#include <algorithm>
#include <string_view>

namespace cmwatch::engine {
namespace {

// The format identifier and version 1. A flags byte and the two sizes follow.
constexpr std::string_view kHeader = "\xf6\xab\x0e\x18\x01";
constexpr std::size_t kSendOffset = 6;
constexpr std::size_t kReceiveOffset = 7;

char encode_size(std::uint32_t size) { return static_cast<char>(size / kInlineUnit - 1); }
std::uint32_t decode_size(char code) { return (static_cast<unsigned char>(code) + 1U) * kInlineUnit; }

}  // namespace

std::string encode_inline_sizes(InlineSizes sizes) {
  return std::string(kHeader) + '\0' + encode_size(sizes.send) + encode_size(sizes.receive);
}

InlineSizes take_inline_sizes(std::string& private_data) {
  const auto at = private_data.find(kHeader);
  if (at == std::string::npos || private_data.size() - at < kInlineMessageSize) return {};
  const InlineSizes sizes{decode_size(private_data[at + kSendOffset]), decode_size(private_data[at + kReceiveOffset])};
  private_data.erase(at, kInlineMessageSize);
  return sizes;
}

InlineSizes negotiate(InlineSizes ours, InlineSizes theirs) {
  return {std::min(ours.send, theirs.receive), std::min(ours.receive, theirs.send)};
}

}  // namespace cmwatch::engine
