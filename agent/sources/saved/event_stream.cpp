#include "agent/sources/saved/event_stream.h"

#include <algorithm>

#include "probes/events/text.h"

namespace cmwatch {

void Remarks::add(std::string text) {
  constexpr std::size_t kMaxKept = 50;
  text = printable(text, 1024);
  if (std::find(kept_.begin(), kept_.end(), text) != kept_.end()) return;
  if (kept_.size() < kMaxKept) {
    kept_.push_back(std::move(text));
  } else {
    ++left_out_;
  }
}

std::vector<std::string> Remarks::list() const {
  auto all = kept_;
  if (left_out_ > 0) all.push_back("and " + std::to_string(left_out_) + " more");
  return all;
}

}  // namespace cmwatch
