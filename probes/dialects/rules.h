// A dialect that is data: a JSON file of rows, each a regular expression and what a line that matches it says.
// docs/logs.md describes the file.
#pragma once

#include <stdexcept>
#include <string>
#include <vector>

#include "probes/dialects/pattern.h"

namespace cmwatch::dialect {

struct RuleFile {
  std::string name;
  std::string text;
};

// Its message names the file, and the row if one is at fault.
struct RuleError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Those of probes/dialects/rules, which are compiled in, so that the root probe reads no file for them.
std::vector<RuleFile> built_in_rule_files();

class Rules {
 public:
  struct Row;

  // Throws RuleError. Expressions are compiled when they are first needed, or by check().
  explicit Rules(const RuleFile& file);
  ~Rules();

  // Throws RuleError unless each expression is valid, and each row is the first to match its own example.
  void check() const;
  // In a saved log, a prefix that we do not know may come before a kernel line's header.
  Parsed parse(std::string_view message, bool may_have_prefix, const Row** matched = nullptr) const;
  std::vector<std::string> examples() const;

  Speaker speaker = Speaker::job;
  std::string keywords;  // as in Dialect
  std::string later_keywords;

 private:
  std::string name_;
  std::optional<Pattern> header_;
  std::vector<Row> rows_;
};

}  // namespace cmwatch::dialect
