#include "agent/sources/logs/site_dialects.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "agent/sources/saved/event_stream.h"
#include "probes/common/files.h"

namespace cmwatch {
namespace {

constexpr std::size_t kLargestRuleFile = std::size_t{1} << 20;

std::vector<dialect::RuleFile> site_rule_files() {
  const char* chosen = ::secure_getenv("CMWATCH_DIALECTS");
  const std::filesystem::path directory = chosen != nullptr ? chosen : "/etc/cmwatch/dialects.d";
  std::vector<dialect::RuleFile> files;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(directory, error)) {
    const std::string path = entry.path();
    if (!path.ends_with(".json") || entry.path().filename().string().starts_with('.')) continue;
    const auto text = read_file(path, kLargestRuleFile);
    if (!text) throw InputRefused(text.error().message);
    files.push_back({path, *text});
  }
  if (error && (chosen != nullptr || error != std::errc::no_such_file_or_directory))
    throw InputRefused("cannot read " + directory.string() + ": " + error.message());
  std::ranges::sort(files, {}, &dialect::RuleFile::name);
  return files;
}

}  // namespace

const dialect::Dialects& site_dialects() try {
  static const dialect::Dialects kDialects(site_rule_files());
  return kDialects;
} catch (const dialect::RuleError& error) {
  throw InputRefused(error.what());
}

}  // namespace cmwatch
