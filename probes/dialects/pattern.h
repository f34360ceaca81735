// A rule's regular expression, and the named groups that it found in a line.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "probes/dialects/captures.h"

namespace re2 {
class RE2;
}

namespace cmwatch::dialect {

struct Group {
  int index;
  std::string name;
  const Field* field;  // null if only a note or advice uses it
};

struct Capture {
  const Group* group;
  std::string_view text;
};

class Pattern {
 public:
  static constexpr int kMaxGroups = 15;

  explicit Pattern(std::string text);
  Pattern(Pattern&& other) noexcept;
  ~Pattern();

  // Adds the groups that took part. `at_start`: it must match where `text` begins.
  bool find(std::string_view text, std::vector<Capture>& captures, bool at_start = false) const;
  // Empty if the expression is valid.
  std::string problem() const;
  const std::vector<Group>& groups() const;

 private:
  // Most runs need few of the expressions, and compiling all takes longer than reading a small log.
  const re2::RE2& compiled() const;

  std::string text_;
  mutable std::unique_ptr<re2::RE2> compiled_;
  mutable std::vector<Group> groups_;
};

}  // namespace cmwatch::dialect
