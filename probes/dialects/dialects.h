// Every dialect, and the scan that passes quickly over the lines that have none of their keywords.
#pragma once

#include <deque>

#include "probes/dialects/rules.h"
#include "probes/dialects/word_scanner.h"

namespace cmwatch::dialect {

// Those that rows cannot express.
extern const Dialect kAgent, kCore, kNccl, kUcx, kMooncake, kNvshmem, kLibmlx5, kVerbs;
// The general reader, which the other dialects also ask. `speaker` has what the program's dialect knows of the line.
// Nothing if the line names no failure in rdma-core's words.
Parsed read_verbs(Statement speaker, std::string_view message);

// A bit for each list of keywords.
using Keywords = __uint128_t;

inline constexpr std::size_t kMaxDialects = 60;
inline constexpr Keywords kOfStack = Keywords{1} << 2 * kMaxDialects;
inline constexpr Keywords kOfTrouble = kOfStack << 1;
inline constexpr Keywords kOfOtherForms = kOfStack << 2;  // trace text, and journal records that hide their text
inline constexpr Keywords kWantedAtFirst = ((Keywords{1} << kMaxDialects) - 1) | kOfStack | kOfTrouble | kOfOtherForms;

class Dialects {
 public:
  struct Entry {
    Speaker speaker;
    const Dialect* code;  // or else it has rules
    const Rules* rules;
    bool is_of_site;
    Keywords keywords;  // its bit; a site's files share one
    Keywords later_keywords() const { return keywords << kMaxDialects; }
  };

  // Throws RuleError.
  explicit Dialects(const std::vector<RuleFile>& of_site = {});
  static const Dialects& built_in();

  // The first that understands a line has it.
  const std::vector<Entry>& all() const { return entries_; }
  Keywords keywords_in(std::string_view line) const;
  // A place in the first of the lines that has a wanted keyword, or npos.
  std::size_t find_wanted_line(std::string_view lines, Keywords wanted) const;

 private:
  void add(const Dialect* code, const Rules* rules, bool is_of_site = false);

  std::deque<Rules> rules_;
  std::vector<Entry> entries_;
  std::size_t bits_used_ = 1;
  WordScanner<2> scanner_;
};

// It has a word of RDMA's and a word of trouble.
bool looks_like_rdma_error(std::string_view line);
// It has a format's conversions where a log has their values.
bool is_source_code(std::string_view line);

}  // namespace cmwatch::dialect
