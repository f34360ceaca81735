// The kernel probe's socket format: a greeting, then length-prefixed frames, in the host's byte order.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "probes/events/event.h"

namespace cmwatch::wire {

inline constexpr std::uint32_t kVersion = 1;
inline constexpr std::size_t kMaxText = std::size_t{32} * 1024;  // longer strings are cut

struct Frame {
  std::uint64_t sequence = 0;  // from 1; 0 on ticks and on state that is sent again to each reader
  Event event{};
};

// `instance` differs for each run of the probe; sequence numbers belong to it.
std::string encode_greeting(std::uint64_t instance);
void append(std::string& frames, std::uint64_t sequence, const Event& event);
std::string encode(std::uint64_t sequence, const Event& event);
// Of the frame that `frames` begins with, which must be one of ours.
std::size_t frame_size(std::string_view frames);

class Decoder {
 public:
  void feed(std::string_view bytes);
  // Null if more bytes are needed, or if error() is set; valid until the next call. A later version's kinds are ticks.
  Frame* next();
  std::optional<std::uint64_t> instance() const { return instance_; }
  const std::string& error() const { return error_; }

 private:
  bool read_greeting();

  Frame frame_;
  std::string buffer_;
  std::size_t offset_ = 0;
  std::optional<std::uint64_t> instance_;
  std::string error_;
};

}  // namespace cmwatch::wire
