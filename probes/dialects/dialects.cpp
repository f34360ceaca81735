#include "probes/dialects/dialects.h"

#include <cctype>

#include "probes/dialects/stack_reader.h"
#include "probes/events/text.h"

namespace cmwatch::dialect {
namespace {

constexpr std::string_view kTroubleWords =
    "error|failed|failure|fails|timed out|timeout|reject|refused|unreachable|couldn't|could not|can't|cannot|unable|"
    "fatal|exceeded|_err |_err(";
constexpr std::string_view kRdmaWords =
    "rdma|infiniband|ibv_|verbs|mlx5|mlx4|bnxt_re|hfi1|cxgb4|qedr|siw:|rxe:|o2ib|ib_core|ib_cm|ib_mad|ib_srp|ib_post|"
    "ipoib|iser:|isert|rtrs|rds/|smb_direct|smbd_|net/ib|ucx |RoCE|iWARP|queue pair| qp |work request|"
    "transport retry|rnr retry|cm event";
constexpr std::string_view kOtherForms = ": cm_|: icm_|: ib_mad|# tracer|\"MESSAGE\":[";

// "error", "Error" and "ERROR".
std::string in_any_case(std::string_view words) {
  std::string list;
  while (!words.empty()) {
    const std::string word(take_until(words, '|'));
    list += word + "|" + upper_case(word.substr(0, 1)) + word.substr(1) + "|" + upper_case(word) + "|";
  }
  return list;
}

bool names_rdma(std::string_view line) {
  static const WordScanner<1> kScanner(in_any_case(kRdmaWords));
  return kScanner.find(line, [](auto&&...) { return true; }) != std::string_view::npos;
}

// "rx_errors: 0", "IB_TIMEOUT=22" and "schedule_timeout" are names, but RDMA_CM_EVENT_ADDR_ERROR is news.
bool tells_of_trouble(std::string_view text, std::size_t at, std::string_view word) {
  const char before = at > 0 ? text[at - 1] : ' ';
  const char next = at + word.size() < text.size() ? text[at + word.size()] : ' ';
  if (word.front() == '_') return word[1] == 'E';
  if (next == '_' || next == '=' || (next == 's' && word.back() == 'r')) return false;
  return before != '_' || (word[1] < 'a' && word != "TIMEOUT");
}

Keywords meaning_at(std::string_view text, std::size_t at, const WordScanner<2>::Word& word) {
  return word.meaning != kOfTrouble || tells_of_trouble(text, at, word.text) ? word.meaning : 0;
}

}  // namespace

Dialects::Dialects(const std::vector<RuleFile>& of_site) {
  for (const RuleFile& file : of_site) {
    rules_.emplace_back(file).check();
    add(nullptr, &rules_.back(), true);
  }
  // The agent quotes the others.
  for (const Dialect* code : {&kAgent, &kCore}) add(code, nullptr);
  for (const RuleFile& file : built_in_rule_files()) {
    // The last file has the ends of jobs. An exception that tells of an RDMA error is read as that error.
    if (file.name == "ends.json") {
      for (const Dialect* code : {&kNccl, &kUcx, &kMooncake, &kNvshmem, &kLibmlx5, &kVerbs}) add(code, nullptr);
    }
    add(nullptr, &rules_.emplace_back(file));
  }
  scanner_.add(StackReader::kKeywords, kOfStack);
  scanner_.add(kOtherForms, kOfOtherForms);
  scanner_.add(in_any_case(kTroubleWords), kOfTrouble);
}

void Dialects::add(const Dialect* code, const Rules* rules, bool is_of_site) {
  if (bits_used_ >= kMaxDialects) throw std::logic_error("too many dialects are built in");
  const Entry& entry = entries_.emplace_back(Entry{code != nullptr ? code->speaker : rules->speaker, code, rules,
                                                   is_of_site, Keywords{1} << (is_of_site ? 0 : bits_used_++)});
  scanner_.add(code != nullptr ? code->keywords : rules->keywords, entry.keywords);
  scanner_.add(code != nullptr ? code->later_keywords : rules->later_keywords, entry.later_keywords());
}

const Dialects& Dialects::built_in() {
  static const Dialects kBuiltIn;
  return kBuiltIn;
}

Keywords Dialects::keywords_in(std::string_view line) const {
  Keywords found = 0;
  scanner_.find(line, [&](std::size_t at, const auto& word) {
    found |= meaning_at(line, at, word);
    return false;
  });
  return found;
}

std::size_t Dialects::find_wanted_line(std::string_view lines, Keywords wanted) const {
  std::size_t harmless_until = 0;
  return scanner_.find(lines, [&](std::size_t at, const auto& word) {
    const Keywords meaning = meaning_at(lines, at, word) & wanted;
    if (meaning != kOfTrouble) return meaning != 0;
    if (at < harmless_until) return false;
    const auto* newline = static_cast<const char*>(::memrchr(lines.data(), '\n', at));
    const std::size_t start = newline != nullptr ? static_cast<std::size_t>(newline - lines.data()) + 1 : 0;
    harmless_until = lines.find('\n', at);
    return names_rdma(lines.substr(start, harmless_until - start));
  });
}

bool looks_like_rdma_error(std::string_view line) {
  static const WordScanner<1> kScanner(in_any_case(kTroubleWords));
  const auto is_trouble = [&](std::size_t at, const auto& word) { return tells_of_trouble(line, at, word.text); };
  return kScanner.find(line, is_trouble) != std::string_view::npos && names_rdma(line);
}

bool is_source_code(std::string_view line) {
  if (contains(line, "\\n\"")) return true;
  for (auto at = line.find('%'); at != std::string_view::npos; at = line.find('%', at + 1)) {
    // "fe80::1%p1p1" has a scope, and "50%slower" a share.
    const bool in_word = at > 0 && std::isxdigit(static_cast<unsigned char>(line[at - 1])) != 0;
    const auto type = line.find_first_not_of("#0123456789lz", at + 1);
    if (!in_word && type != std::string_view::npos && contains("sduxpm", line.substr(type, 1))) return true;
  }
  return false;
}

}  // namespace cmwatch::dialect
