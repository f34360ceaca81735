// The kernel probe's socket format: a greeting, then length-prefixed frames, in the host's byte order. A frame is a
// batch of events of fixed size, and then the texts that they number, so each can be read alone. Version 1, whose
// frames are one event in text, is still read.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "probes/events/event.h"

namespace cmwatch::wire {

inline constexpr std::uint32_t kVersion = 2;
inline constexpr std::size_t kMaxText = std::size_t{32} * 1024;  // longer strings are cut

struct Frame {
  std::uint64_t sequence = 0;  // from 1; 0 on ticks and on state that is sent again to each reader
  Event event{};
};

// `instance` differs for each run of the probe; sequence numbers belong to it.
std::string encode_greeting(std::uint64_t instance);
// One batch, of as many of `events` as fit, which it removes. `sequence` is that of the first.
std::string encode_batch(std::uint64_t sequence, std::span<const Event>& events);
std::string encode(std::uint64_t sequence, const Event& event);

class Decoder {
 public:
  void feed(std::string_view bytes);
  // Null if more bytes are needed, or if error() is set; valid until the next call. A later version's kinds are ticks.
  Frame* next();
  std::optional<std::uint64_t> instance() const { return instance_; }
  const std::string& error() const { return error_; }

 private:
  bool read_greeting();
  bool read_version_1(std::string_view frame);
  bool open_batch(std::string_view frame);
  bool read_from_batch();

  Frame frame_;
  std::string buffer_;
  std::size_t offset_ = 0;
  std::uint32_t version_ = 0;
  std::string batch_;  // its events
  std::size_t batch_offset_ = 0;
  std::uint64_t sequence_ = 0;
  std::vector<TextId> texts_;
  std::optional<std::uint64_t> instance_;
  std::string error_;
};

}  // namespace cmwatch::wire
