#include "agent/daemon/config_reader.h"

#include <algorithm>
#include <numeric>

#include "agent/sources/saved/line_reader.h"
#include "probes/common/result.h"
#include "probes/events/text.h"

namespace cmwatch {
namespace {

using nlohmann::json;

constexpr int kDeepest = 8;
constexpr std::size_t kLargestFile = std::size_t{1} << 20;

std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char c : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 1; j <= b.size(); ++j) {
      diagonal = std::exchange(row[j], std::min({row[j] + 1, row[j - 1] + 1, diagonal + (c == b[j - 1] ? 0 : 1)}));
    }
  }
  return row.back();
}

std::string_view last_part(std::string_view key) { return key.substr(key.rfind('.') + 1); }

template <typename Names>
std::string suggest(const std::string& typed, const Names& names) {
  const std::string wrong = lower_case(typed.substr(0, 64));
  std::pair<std::size_t, std::string> best{3, ""};
  for (const std::string& known : names) {
    // The right word in the wrong section is a near miss too.
    const auto distance = std::min(edit_distance(wrong, known), 1 + edit_distance(last_part(wrong), last_part(known)));
    if (distance < best.first) best = {distance, known};
  }
  return best.second.empty() ? "" : "; did you mean \"" + best.second + "\"?";
}

// In UTF-8, whichever editor saved it.
std::string read_text(const std::string& path) {
  try {
    ReadLog log;
    LineReader reader(std::make_unique<ByteReader>(InputFile{path, path}, log), log);
    std::string text;
    for (auto lines = reader.next_lines(); !lines.empty() && text.size() <= kLargestFile; lines = reader.next_lines())
      text += lines;
    if (text.size() > kLargestFile || reader.skipped_any())
      throw UsageError(path + " is larger than 1 MiB, or has a line over 64 KiB");
    return text;
  } catch (const InputError& error) {
    throw UsageError(error.what());
  }
}

json parse(const std::string& path, const std::string& text) {
  std::vector<std::set<std::string>> keys;
  const auto watch = [&](int depth, json::parse_event_t event, const json& value) {
    if (depth > kDeepest) throw UsageError(path + ": nested too deeply");
    if (event == json::parse_event_t::object_start) keys.emplace_back();
    if (event == json::parse_event_t::object_end) keys.pop_back();
    if (event == json::parse_event_t::key && !keys.back().insert(value.get<std::string>()).second) {
      throw UsageError(path + ": the key " + value.dump() + " is given twice; keep one");
    }
    return true;
  };
  try {
    return json::parse(text, watch, true, true);
  } catch (const json::exception& error) {
    if (json::accept(text + "\n{}", true)) return json::object();  // nothing but comments
    throw UsageError(path + ": " + std::string(after(error.what(), "] ")));
  }
}

bool holds_only_text(const json& value) {
  return std::all_of(value.begin(), value.end(), std::mem_fn(&json::is_string));
}

}  // namespace

ConfigReader::ConfigReader(const std::string& path) : path_(path), text_(read_text(path)), root_(parse(path, text_)) {
  if (!root_.is_object()) throw UsageError(path + ": expected a JSON object, in braces");
}

const json* ConfigReader::find(const std::string& key) {
  known_.insert(key);
  const json* parent = &root_;
  if (const auto dot = key.find('.'); dot != std::string::npos) {
    sections_.insert(key.substr(0, dot));
    parent = find(key.substr(0, dot), &json::is_object, "an object");
    if (parent == nullptr) return nullptr;
  }
  const auto value = parent->find(std::string(last_part(key)));
  return value == parent->end() || value->is_null() ? nullptr : &*value;
}

const json* ConfigReader::find(const std::string& key, const std::function<bool(const json&)>& fits,
                               const std::string& expected) {
  const json* found = find(key);
  if (found != nullptr && !fits(*found)) refuse(key, "expected " + expected + ", found " + found->dump());
  return found;
}

void ConfigReader::refuse(const std::string& key, const std::string& problem) const {
  // The parser keeps no positions, so look for the key itself, outside line comments.
  std::string_view parts = key;
  std::string wanted = json(take_until(parts, '.')).dump();
  std::string place = path_;
  std::string_view text = text_;
  for (int number = 1; !text.empty() && !wanted.empty(); ++number) {
    const std::string_view line = trim(take_until(text, '\n'));
    while (!wanted.empty() && !line.starts_with("//") && trim(after(line, wanted)).starts_with(':')) {
      wanted = parts.empty() ? "" : json(take_until(parts, '.')).dump();
    }
    if (wanted.empty()) place += ":" + std::to_string(number);
  }
  throw UsageError(place + ": " + key + ": " + problem);
}

void ConfigReader::read(const std::string& key, bool& value) {
  if (const json* found = find(key, &json::is_boolean, "true or false")) value = *found;
}

void ConfigReader::read(const std::string& key, std::string& value, const std::vector<std::string>& choices) {
  const json* found = find(key, &json::is_string, "text in quotes");
  if (found == nullptr) return;
  value = *found;
  if (contains(value, std::string_view("\0", 1))) refuse(key, "holds a NUL character");
  if (!choices.empty() && std::find(choices.begin(), choices.end(), value) == choices.end()) {
    refuse(key, "expected one of " + json(choices).dump() + ", found " + found->dump() + suggest(value, choices));
  }
}

void ConfigReader::read(const std::string& key, std::size_t& value, std::size_t least, std::size_t most) {
  const auto fits = [&](const json& given) {
    const double number = given.is_number() ? given.get<double>() : -1;
    return number >= static_cast<double>(least) && number <= static_cast<double>(most) && number == std::floor(number);
  };
  const std::string expected = "a whole number from " + std::to_string(least) + " to " + std::to_string(most);
  if (const json* found = find(key, fits, expected)) value = static_cast<std::size_t>(found->get<double>());
}

void ConfigReader::read(const std::string& key, std::vector<std::string>& value, const std::string& example) {
  const auto fits = [](const json& given) { return given.is_array() && holds_only_text(given); };
  if (const json* found = find(key, fits, "a list like " + example)) found->get_to(value);
}

void ConfigReader::read(const std::string& key, std::map<std::string, std::string>& value) {
  const json* found = find(key);
  if (found == nullptr) return;
  if (!found->is_object() || !holds_only_text(*found)) refuse(key, R"(expected an object like {"name": "text"})");
  found->get_to(value);
}

void ConfigReader::read_duration(const std::string& key, Nanos& value, Nanos least, Nanos most) {
  const json* found = find(key);
  if (found == nullptr) return;
  const auto duration = parse_duration(found->is_string() ? found->get<std::string>() : found->dump());
  if (!duration || *duration < least || *duration > most) {
    refuse(key, R"(expected a time like "5s", from )" + format_duration(least) + " to " + format_duration(most) +
                    ", found " + found->dump());
  }
  value = *duration;
}

void ConfigReader::refuse_unknown_keys() const {
  const auto check = [&](const std::string& key) {
    if (!known_.contains(key)) refuse(key, "unknown key" + suggest(key, known_));
  };
  for (const auto& [key, value] : root_.items()) {
    if (contains(key, ".")) refuse(key, R"(unknown key; write a section as an object, like "log": {"burst": 10})");
    check(key);
    if (!sections_.contains(key) || value.is_null()) continue;
    for (const auto& inner : value.items()) check(key + "." + inner.key());
  }
}

}  // namespace cmwatch
