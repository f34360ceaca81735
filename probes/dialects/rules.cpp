#include "probes/dialects/rules.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "probes/dialects/dialects.h"
#include "probes/dialects/provenance.h"
#include "probes/dialects/words.h"

namespace cmwatch::dialect {
namespace {

using Json = nlohmann::json;

constexpr std::size_t kShortestKeyword = 5;
constexpr std::size_t kMaxRows = 1000;
constexpr int kMaxDepth = 8;

// The members of one object, of which each must be asked for.
class Members {
 public:
  explicit Members(Json object) : left_(std::move(object)) {
    if (!left_.is_object()) throw RuleError("expected an object");
    left_.erase("comment");
  }

  Json take(const std::string& key, bool (Json::*is_right)() const noexcept, std::string_view type) {
    Json value = std::move(left_[key]);
    left_.erase(key);
    if (!value.is_null() && !(value.*is_right)()) throw RuleError("\"" + key + "\" must be " + std::string(type));
    return value;
  }

  std::string text(const std::string& key, const std::string& otherwise = {}) {
    const Json value = take(key, &Json::is_string, "a string");
    return value.is_null() ? otherwise : value.get<std::string>();
  }

  std::string required(const std::string& key) {
    std::string value = text(key);
    if (value.empty()) throw RuleError("\"" + key + "\" is missing");
    return value;
  }

  bool flag(const std::string& key) { return take(key, &Json::is_boolean, "true or false") == true; }

  std::vector<std::string> list(const std::string& key) {
    const Json values = take(key, &Json::is_array, "a list of strings");
    if (!std::ranges::all_of(values, &Json::is_string)) throw RuleError("\"" + key + "\" must be a list of strings");
    return {values.begin(), values.end()};
  }

  template <typename Enum>
  std::optional<Enum> named(const std::string& key) {
    const std::string word = text(key);
    const auto value = from_name<Enum>(word);
    if (!value && !word.empty()) throw RuleError("unknown " + key + " \"" + printable(word, 64) + "\"");
    return value;
  }

  void finish() const {
    if (!left_.empty()) throw RuleError("unknown member \"" + printable(left_.begin().key(), 64) + "\"");
  }

 private:
  Json left_;
};

Json parse_json(const std::string& text) try {
  return Json::parse(text, [](int depth, Json::parse_event_t /*event*/, const Json& /*value*/) {
    return depth <= kMaxDepth ? true : throw RuleError("it is nested too deeply");
  });
} catch (const Json::exception& error) {
  throw RuleError(printable(after(error.what(), "] ")));
}

std::string joined_keywords(const std::vector<std::string>& words) {
  std::string joined;
  for (const std::string& word : words) {
    if (word.size() < kShortestKeyword || word.find_first_of("|\n") != word.npos)
      throw RuleError("the keyword \"" + printable(word, 64) + "\" must have five characters or more, and no |");
    joined.append(word).append("|");
  }
  return joined;
}

// Empty if a "{name}" in it was not found in the line.
std::string filled(std::string_view sentence, const std::vector<Capture>& captures) {
  std::string text(take_until(sentence, '{'));
  while (!sentence.empty()) {
    const auto name = take_until(sentence, '}');
    const auto found =
        std::ranges::find(captures, name, [](const Capture& c) { return std::string_view(c.group->name); });
    if (found == captures.end()) return {};
    text.append(printable(found->text, 80)).append(take_until(sentence, '{'));
  }
  return text;
}

}  // namespace

struct Rules::Row {
  Row(Members row, const Row* file)
      : match(file != nullptr ? row.required("match") : ""),
        example(file != nullptr ? row.required("example") : ""),
        program(file != nullptr ? row.text("program", file->program) : row.required("program")),
        note(row.text("note", file != nullptr ? file->note : "")),
        advice(row.text("advice")),
        sign(row.named<Sign>("sign")),
        role(row.named<Role>("role")) {
    for (std::string& text : row.list("take")) takes.emplace_back(std::move(text));
    if (std::string text = row.text("unless"); !text.empty()) unless.emplace(std::move(text));
    const auto outcome = row.named<Outcome>("outcome");
    const Json status = row.take("status", &Json::is_number_integer, "a whole number");
    if (outcome && !sign) sign = Sign::attempt_failed;
    base = {.side = row.named<Side>("side").value_or(file != nullptr ? file->base.side : Side::active),
            .role = sign ? Role::first : Role::harmless,
            .sign = sign.value_or(Sign::attempt_unclear),
            .outcome = outcome.value_or(Outcome::connect_error),
            .status = status.is_null() ? 0 : status.get<int>(),
            .call = row.named<VerbsCall>("call").value_or(VerbsCall::unknown),
            .is_guess = row.flag("guess"),
            .is_timed_by_gap = row.flag("one_at_a_time")};
    const std::string then = row.text("then");
    if (!then.empty() && then != "verbs") throw RuleError(R"("then" can only be "verbs")");
    asks_verbs = !then.empty();
    row.finish();
  }

  // `captures` has the header's, and gets the row's.
  Parsed read(std::string_view message, std::vector<Capture>& captures) const {
    if (!match.find(message, captures) || (unless && unless->find(message, captures))) return std::nullopt;
    for (const Pattern& take : takes) take.find(message, captures);
    Statement statement = base;
    statement.program = program;
    for (const bool sets_sign : {false, true}) {
      for (const auto& [group, text] : captures) {
        const Field* field = group->field;
        if (field != nullptr && field->sets_sign == sets_sign && !field->take(statement, text)) return std::nullopt;
      }
    }
    // A completion that succeeded, or an event that does not matter, stays harmless.
    if (role && (statement.role != Role::harmless || statement.sign == base.sign)) statement.role = *role;
    statement.note = filled(note, captures);
    if (!advice.empty()) statement.advice = filled(advice, captures);
    return asks_verbs ? read_verbs(std::move(statement), message) : statement;
  }

  void check(const std::optional<Pattern>& header) const {
    std::vector<const Pattern*> patterns{&match};
    for (const Pattern& take : takes) patterns.push_back(&take);
    if (unless) patterns.push_back(&*unless);
    if (header) patterns.push_back(&*header);
    bool says_something = sign || role || asks_verbs;
    for (const Pattern* pattern : patterns) {
      if (const std::string problem = pattern->problem(); !problem.empty())
        throw RuleError("bad expression: " + printable(problem));
      for (const Group& group : pattern->groups()) {
        if (group.field == nullptr && !contains(note + advice, "{" + group.name + "}"))
          throw RuleError("the group \"" + group.name + "\" is no field, and no note or advice uses it");
        says_something = says_something || (group.field != nullptr && group.field->sets_sign);
      }
    }
    if (!says_something) throw RuleError(R"(it needs a "sign", an "outcome", a "role" or a group that gives one)");
  }

  Pattern match;
  std::optional<Pattern> unless;
  std::vector<Pattern> takes;
  std::string example;
  std::string program;
  std::string note;
  std::string advice;
  std::optional<Sign> sign;
  std::optional<Role> role;
  Statement base;
  bool asks_verbs = false;
};

Rules::Rules(const RuleFile& file) : name_(printable(file.name, 1024)) {
  std::string place;
  try {
    Members top(parse_json(file.text));
    speaker = top.named<Speaker>("speaker").value_or(Speaker::job);
    keywords = joined_keywords(top.list("keywords"));
    later_keywords = joined_keywords(top.list("later_keywords"));
    if (keywords.empty()) throw RuleError(R"("keywords" is missing)");
    // A user can put any words inside a kernel line, but not at its start.
    if (std::string text = speaker == Speaker::job ? top.text("header") : top.required("header"); !text.empty())
      header_.emplace(std::move(text));
    Json rules = top.take("rules", &Json::is_array, "a list");
    if (rules.empty() || rules.size() > kMaxRows) throw RuleError(R"("rules" must have 1 to 1000 rows)");
    const Row defaults(std::move(top), nullptr);
    rows_.reserve(rules.size());
    for (Json& row : rules) {
      place = ", row " + std::to_string(rows_.size() + 1);
      rows_.emplace_back(Members(std::move(row)), &defaults);
    }
  } catch (const RuleError& error) {
    throw RuleError(name_ + place + ": " + error.what());
  }
}

Rules::~Rules() = default;

void Rules::check() const {
  if (header_ && !header_->problem().empty()) throw RuleError(name_ + ": bad header: " + printable(header_->problem()));
  for (const Row& row : rows_) try {
      row.check(header_);
      if (!has_any(row.example, keywords + later_keywords)) throw RuleError("its example has none of the keywords");
      const Row* matched = nullptr;
      if (!parse(row.example, false, &matched)) throw RuleError("it does not match its example");
      if (matched != &row) throw RuleError("row " + std::to_string(matched - rows_.data() + 1) + " takes its example");
    } catch (const RuleError& error) {
      throw RuleError(name_ + ", row " + std::to_string(&row - rows_.data() + 1) + ": " + error.what());
    }
}

Parsed Rules::parse(std::string_view message, bool may_have_prefix, const Row** matched) const {
  std::vector<Capture> captures;
  const auto opens = [&](std::string_view text) { return header_ && header_->find(text, captures, true); };
  if (speaker != Speaker::job && !has_opening(message, may_have_prefix, opens)) return std::nullopt;
  if (speaker == Speaker::job && header_) header_->find(message, captures);
  const std::size_t of_header = captures.size();
  for (const Row& row : rows_) {
    captures.resize(of_header);
    auto statement = row.read(message, captures);
    if (!statement) continue;
    if (speaker == Speaker::driver && statement->instance.empty()) statement->instance = statement->device;
    if (matched != nullptr) *matched = &row;
    return statement;
  }
  return std::nullopt;
}

std::vector<std::string> Rules::examples() const {
  std::vector<std::string> lines;
  lines.reserve(rows_.size());
  for (const Row& row : rows_) lines.push_back(row.example);
  return lines;
}

}  // namespace cmwatch::dialect
