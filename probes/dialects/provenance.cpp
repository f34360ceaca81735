#include "probes/dialects/provenance.h"

#include "probes/dialects/word_scanner.h"
#include "probes/dialects/words.h"

namespace cmwatch::dialect {
namespace {

constexpr std::size_t kLongestProcessName = 15;

// '#' stands for digits.
bool begins_as(std::string_view text, std::string_view pattern) {
  for (const char wanted : pattern) {
    std::size_t size = text.starts_with(wanted) ? 1 : 0;
    if (wanted == '#') size = std::min(text.find_first_not_of("0123456789"), text.size());
    if (size == 0) return false;
    text.remove_prefix(size);
  }
  return true;
}

bool begins_with_one(std::string_view text, std::string_view openings) {
  while (!openings.empty()) {
    if (begins_as(text, take_until(openings, '|'))) return true;
  }
  return false;
}

}  // namespace

bool quotes_a_user(std::string_view message) {
  // Most such lines begin "NAME[PID]" or "NAME (PID)".
  for (std::size_t at = 1; at <= kLongestProcessName && at < message.size(); ++at) {
    const bool may_be_pid = message[at] == '[' || (message[at] == ' ' && message.substr(at + 1).starts_with('('));
    if (may_be_pid && begins_with_one(message.substr(at), "[#]: |[#] | (#): | (#) used ")) return true;
  }
  static const WordScanner<2> kSigns(
      ": segfault at |traps: |audit: type=| oom-killer: |oom-kill:|Killed process |]: unhandled |process '");
  return kSigns.find(message, [](auto&&...) { return true; }) != std::string_view::npos;
}

bool has_opening(std::string_view message, bool may_have_prefix, const std::function<bool(std::string_view)>& opens) {
  if (opens(message)) return true;
  for (auto at = message.find(' '); may_have_prefix && at != std::string_view::npos; at = message.find(' ', at + 1)) {
    const auto prefix = message.substr(0, at);
    if (contains_any(prefix, {" \"", " '"})) return false;  // the kernel quotes a user's words
    const bool is_prefix =
        prefix.ends_with(']') || prefix.ends_with("kernel:") || (prefix.ends_with(':') && !contains(prefix, " "));
    if (is_prefix && opens(trim(message.substr(at)))) return true;
  }
  return false;
}

}  // namespace cmwatch::dialect
