// A JSON configuration file, read key by key. Each complaint is a UsageError that names the key and its line.
#pragma once

#include <functional>
#include <map>
#include <nlohmann/json.hpp>
#include <set>
#include <string>
#include <vector>

#include "probes/events/event.h"

namespace cmwatch {

class ConfigReader {
 public:
  explicit ConfigReader(const std::string& path);

  // Keys are written "log.burst". One that is absent or null leaves `value` as it is.
  void read(const std::string& key, bool& value);
  void read(const std::string& key, std::string& value, const std::vector<std::string>& choices = {});
  void read(const std::string& key, std::size_t& value, std::size_t least, std::size_t most);
  void read(const std::string& key, std::vector<std::string>& value, const std::string& example);
  void read(const std::string& key, std::map<std::string, std::string>& value);
  void read_duration(const std::string& key, Nanos& value, Nanos least, Nanos most);
  // Call it last: any key that was never asked for is a mistake.
  void refuse_unknown_keys() const;
  [[noreturn]] void refuse(const std::string& key, const std::string& problem) const;

 private:
  const nlohmann::json* find(const std::string& key);
  // Refuses a value that does not fit.
  const nlohmann::json* find(const std::string& key, const std::function<bool(const nlohmann::json&)>& fits,
                             const std::string& expected);

  std::string path_;
  std::string text_;
  nlohmann::json root_;
  std::set<std::string> known_;
  std::set<std::string> sections_;
};

}  // namespace cmwatch
