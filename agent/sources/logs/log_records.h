// Logs whose entries are records: the JSON of dmesg, journalctl, Docker and the agent; journalctl's export and verbose.
#pragma once

#include <functional>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

#include "agent/sources/logs/log_line.h"

namespace cmwatch {

class LogRecordParser {
 public:
  using LineSink = std::function<void(const LogLine&)>;
  using FactSink = std::function<void(std::string_view)>;

  LogRecordParser(Nanos written, LineSink sink, FactSink facts)
      : written_(written), sink_(std::move(sink)), facts_(std::move(facts)) {}

  // False if the line is no part of a record.
  bool parse(std::string_view line);
  void flush();
  // Once a record has taken several lines.
  bool needs_every_line() const { return spans_lines_; }
  std::uint64_t damaged_records() const { return damaged_; }

 private:
  struct Fields {
    Stamp stamp{};
    std::string host{};
    std::string message{};
    std::string unit{};
    std::uint32_t pid = 0;
    bool from_kernel = true;
  };

  bool parse_json(std::string_view line);
  void finish_object();
  void read_value(const nlohmann::json& value, int depth);
  bool parse_field(std::string_view line);
  void set_field(std::string_view key, std::string_view value);
  void finish_record();

  Nanos written_;
  LineSink sink_;
  FactSink facts_;
  std::string object_;  // the innermost open JSON object
  Fields fields_;
  bool in_fields_ = false;
  bool spans_lines_ = false;
  std::uint64_t damaged_ = 0;
};

}  // namespace cmwatch
