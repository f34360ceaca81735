// A rule's regular expression, and the named groups that it found in a line.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "probes/dialects/statement.h"

namespace re2 {
class RE2;
}

namespace cmwatch::dialect {

// What a named group means: its name is its field and its converter.
struct Field {
  std::string_view name;
  // False if the text is not what the name says, and then the row does not match.
  bool (*take)(Statement& statement, std::string_view text);
  bool sets_sign = false;  // so it is taken last
};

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
