#include "probes/dialects/pattern.h"

#include <re2/re2.h>

#include <array>

namespace cmwatch::dialect {

Pattern::Pattern(std::string text) : text_(std::move(text)) {}
Pattern::Pattern(Pattern&& other) noexcept = default;
Pattern::~Pattern() = default;

const re2::RE2& Pattern::compiled() const {
  if (compiled_) return *compiled_;
  RE2::Options options(RE2::Latin1);  // a log need not be valid UTF-8
  options.set_log_errors(false);
  options.set_max_mem(1 << 20);
  compiled_ = std::make_unique<RE2>(text_, options);
  for (const auto& [index, name] : compiled_->CapturingGroupNames())
    groups_.push_back({index, name, field_named(name)});
  return *compiled_;
}

const std::vector<Group>& Pattern::groups() const {
  compiled();
  return groups_;
}

std::string Pattern::problem() const {
  return compiled().NumberOfCapturingGroups() > kMaxGroups ? "more than " + std::to_string(kMaxGroups) + " groups"
                                                           : compiled().error();
}

bool Pattern::find(std::string_view text, std::vector<Capture>& captures, bool at_start) const {
  const RE2& expression = compiled();
  const re2::StringPiece line(text.data(), text.size());
  const auto anchor = at_start ? RE2::ANCHOR_START : RE2::UNANCHORED;
  std::array<re2::StringPiece, kMaxGroups + 1> found;
  const int wanted = groups_.empty() ? 0 : groups_.back().index + 1;
  if (wanted > std::ssize(found) || !expression.Match(line, 0, line.size(), anchor, found.data(), wanted)) return false;
  for (const Group& group : groups_) {
    const re2::StringPiece part = found[static_cast<std::size_t>(group.index)];
    if (part.data() != nullptr) captures.push_back({&group, {part.data(), part.size()}});
  }
  return true;
}

}  // namespace cmwatch::dialect
