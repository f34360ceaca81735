// Events in their wire form, a third of the size: an inventory can list 200,000 ids.
#pragma once

#include <deque>

#include "probes/events/wire.h"

namespace cmwatch {

class PackedEvents {
 public:
  void add(const Event& event) { frames_.push_back(wire::encode(0, event)); }
  bool empty() const { return frames_.empty(); }
  bool operator==(const PackedEvents&) const = default;

  template <typename Visit>
  void for_each(Visit visit) const {
    wire::Decoder decoder;
    decoder.feed(wire::encode_greeting(0));
    for (const std::string& bytes : frames_) {
      decoder.feed(bytes);
      if (auto* frame = decoder.next()) visit(frame->event);
    }
  }

 private:
  std::deque<std::string> frames_;
};

}  // namespace cmwatch
