// The RPC-over-RDMA version 1 private data message (RFC 8797), in which each end states its largest messages.
#pragma once

#include <cstdint>
#include <string>

namespace cmwatch::engine {

inline constexpr std::uint32_t kInlineUnit = 1024;
inline constexpr std::uint32_t kMaxInline = 256 * kInlineUnit;
inline constexpr std::size_t kInlineMessageSize = 8;

// The defaults are what a peer that says nothing is taken to have.
struct InlineSizes {
  std::uint32_t send = kInlineUnit;
  std::uint32_t receive = kInlineUnit;

  bool operator==(const InlineSizes&) const = default;
};

std::string encode_inline_sizes(InlineSizes sizes);
// Removes the message from `private_data`, wherever it is. Without one, returns the defaults.
InlineSizes take_inline_sizes(std::string& private_data);
InlineSizes negotiate(InlineSizes ours, InlineSizes theirs);

}  // namespace cmwatch::engine
