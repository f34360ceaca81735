#include "agent/sources/logs/line_cleaner.h"

#include <algorithm>
#include <array>
#include <utility>

#include "agent/sources/saved/text_scan.h"
#include "probes/events/text.h"

namespace cmwatch {
namespace {

constexpr std::array<std::pair<std::string_view, std::string_view>, 12> kReplacements{{
    {"\xef\xbb\xbf", ""},    // a byte order mark, which concatenation leaves anywhere
    {"\xe2\x80\x8b", ""},    // zero-width space
    {"\xc2\xa0", " "},       // no-break space
    {"\xe2\x80\xaf", " "},   // narrow no-break space
    {"\xe2\x86\x92", "->"},  // a word processor's arrow
    {"\xe2\x80\x93", "-"},   // en dash
    {"\xe2\x88\x92", "-"},   // minus sign
    {"&gt;", ">"},
    {"&lt;", "<"},
    {"&nbsp;", " "},
    {"=3D", "="},  // quoted-printable
    {"=20", " "},
}};

// The length of the terminal escape sequence that starts `text`.
std::size_t escape_length(std::string_view text) {
  if (text.starts_with("\x1b(")) return std::min<std::size_t>(3, text.size());
  if (!text.starts_with("\x1b[")) return 1;
  return std::min(text.find_first_not_of("0123456789;:?", 2), text.size() - 1) + 1;
}

void rewrite(std::string_view line, std::string& out) {
  // "=20" is also how a number may start.
  const bool quoted_printable = contains(line, "=3D");
  out.clear();
  while (!line.empty()) {
    const char c = line.front();
    std::size_t used = 1;
    if (const auto plain = quoted_printable ? 0 : std::min(find_unusual(line), line.size()); plain > 0) {
      out.append(line.substr(0, used = plain));
    } else if (c == '\x1b') {
      used = escape_length(line);
    } else if (const auto* known = std::find_if(kReplacements.begin(), kReplacements.end(),
                                                [&](const auto& pair) { return line.starts_with(pair.first); });
               known != kReplacements.end()) {
      out += known->second;
      used = known->first.size();
    } else if (c != '\0' && !(c == '=' && line.size() == 1)) {
      out += static_cast<unsigned char>(c) < ' ' ? ' ' : c;
    }
    line.remove_prefix(used);
  }
  std::ranges::replace(out, '\r', ' ');
}

}  // namespace

CleanLine clean_line(std::string_view line, std::string& scratch) {
  CleanLine clean{trim(line)};
  if (find_unusual(clean.text) != std::string_view::npos || contains(clean.text, "\r") || contains(clean.text, "=3D")) {
    rewrite(clean.text, scratch);
    clean.text = trim(scratch);
  }
  for (; clean.text.starts_with('>') || clean.text.starts_with('|'); ++clean.quote_depth) {
    clean.text = trim(clean.text.substr(1));
  }
  return clean;
}

}  // namespace cmwatch
