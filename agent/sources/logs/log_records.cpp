#include "agent/sources/logs/log_records.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>
#include <utility>

#include "agent/sources/saved/line_reader.h"
#include "probes/events/text.h"

namespace cmwatch {
namespace {

bool opens_object(std::string_view line) {
  if (line.starts_with("data:")) line = trim(after(line, ":"));  // json-sse
  const auto brace = line.find_first_not_of("[]}, ");
  if (brace == std::string_view::npos || line[brace] != '{') return false;
  const auto rest = trim(line.substr(brace + 1));
  return rest.empty() || rest.starts_with('"');
}

std::string text_of(const nlohmann::json& value) {
  if (value.is_string()) return value.get<std::string>();
  if (value.is_number_float()) return fmt::format("{:.6f}", value.get<double>());
  if (value.is_number()) return value.dump();
  // The journal writes text that is not UTF-8 as an array of bytes.
  std::string bytes;
  for (const auto& byte : value) {
    if (byte.is_number_unsigned()) bytes += static_cast<char>(byte.get<std::uint64_t>());
  }
  return bytes;
}

}  // namespace

bool LogRecordParser::parse(std::string_view line) { return parse_json(line) || parse_field(line); }

void LogRecordParser::flush() {
  if (contains(std::exchange(object_, {}), ":")) ++damaged_;
  finish_record();
}

// Entries on several lines are flat objects, so the innermost braces find them in any layout, and in a file that is cut
// short.
bool LogRecordParser::parse_json(std::string_view line) {
  const bool continues = !object_.empty() && line.find_first_of("\"{}]0123456789") == 0 && !contains(line, "] ");
  const bool is_member = !object_.empty() && line.starts_with('"');
  if (!continues && !is_member && !opens_object(line)) return false;
  if (object_.empty() && line.starts_with('{') && line.ends_with('}')) {
    if (const auto whole = nlohmann::json::parse(line, nullptr, false); whole.is_object()) {
      read_value(whole, 0);
      return true;
    }
  }
  spans_lines_ = spans_lines_ || is_member;
  bool in_string = false;
  bool escaped = false;
  for (const char c : line) {
    if (c == '{' && !in_string) {
      const std::string_view outer = trim(object_);  // as in the settings that a job prints
      if (!outer.ends_with('[') && !outer.ends_with(':') && contains(outer, ",")) ++damaged_;
      object_.clear();
    }
    if (!object_.empty() || (c == '{' && !in_string)) object_ += c;
    if (c == '}' && !in_string && !object_.empty()) finish_object();
    if (c == '"' && !escaped) in_string = !in_string;
    escaped = c == '\\' && !escaped;
  }
  if (object_.size() > LineReader::kMaxLine) flush();
  return true;
}

void LogRecordParser::finish_object() {
  const std::string text = std::exchange(object_, {});
  if (contains(text, kFactsMark)) return facts_(text);
  const auto object = nlohmann::json::parse(text, nullptr, false);
  if (object.is_object()) return read_value(object, 0);
  ++damaged_;
}

// An object with a message is a record. In any other, each string may be a program's output.
void LogRecordParser::read_value(const nlohmann::json& value, int depth) {
  constexpr int kMaxDepth = 8;
  if (value.is_string()) {
    fields_ = {.message = value.get<std::string>(), .from_kernel = false};
    return finish_record();
  }
  if (!value.is_structured() || depth > kMaxDepth) return;
  for (const auto& [key, member] : value.items()) set_field(key, text_of(member));
  const bool is_record = !fields_.message.empty();
  // {"type": "ValueError", "message": "..."}
  if (const auto type = value.find("type"); is_record && type != value.end() && text_of(*type).ends_with("Error"))
    fields_.message = text_of(*type) + ": " + fields_.message;
  finish_record();
  for (const auto& [key, member] : value.items()) {
    if (!is_record || key == "error" || key == "exception" || key == "exc_info") read_value(member, depth + 1);
  }
}

bool LogRecordParser::parse_field(std::string_view line) {
  if (!in_fields_ && line.starts_with('[')) return false;  // dmesg
  auto header = line;
  const auto date = line.ends_with(']') && contains(line, " [s=") ? take_date(header, written_) : std::nullopt;
  if (date || line.starts_with("__CURSOR=") || (!in_fields_ && line.starts_with("__REALTIME_TIMESTAMP="))) {
    finish_record();
    in_fields_ = spans_lines_ = true;
    fields_.stamp = date.value_or(Stamp{});
  }
  if (!in_fields_) return false;
  if (line.empty()) finish_record();
  const auto key = take_until(line, '=');
  set_field(key, line);
  return true;
}

void LogRecordParser::set_field(std::string_view key, std::string_view value) {
  if (key == "MESSAGE" || key == "msg" || key == "message" || key == "log") {
    fields_.message = value;
  } else if (key == "_HOSTNAME") {
    fields_.host = value;
  } else if (key == "_TRANSPORT") {
    fields_.from_kernel = fields_.from_kernel && value == "kernel";
  } else if (key == "SYSLOG_FACILITY" || key == "fac") {
    fields_.from_kernel = fields_.from_kernel && (value == "0" || value == "kern");
  } else if (key == "pri") {
    fields_.from_kernel = fields_.from_kernel && leading_number(value).value_or(0) < kPrioritiesPerFacility;
  } else if (key == "_PID") {
    fields_.pid = leading_number<std::uint32_t>(value).value_or(0);
  } else if (key == "_SYSTEMD_UNIT") {
    fields_.unit = value;
  } else if (key == "time") {
    fields_.stamp = parse_time(value, written_).value_or(Stamp{});
  } else if (key == "__REALTIME_TIMESTAMP") {
    const auto microseconds = leading_number<Nanos>(value).value_or(-1);
    if (microseconds >= 0 && microseconds < kLatestTime / 1000) fields_.stamp = stamp_from_count(microseconds * 1000);
  }
}

void LogRecordParser::finish_record() {
  const Fields fields = std::exchange(fields_, {});
  in_fields_ = false;
  for (std::string_view lines = fields.message; !lines.empty();) {
    LogLine line{fields.stamp, fields.host, trim(take_until(lines, '\n')), true, fields.from_kernel, fields.pid};
    line.unit = fields.unit;
    while (take_wrapper(line)) line.message = trim(line.message);
    sink_(line);
  }
}

}  // namespace cmwatch
