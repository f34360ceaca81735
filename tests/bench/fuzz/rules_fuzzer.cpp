// Any bytes as a site's rule file. One that is accepted then reads its own examples.
#include "probes/dialects/log_reader.h"
#include "tests/bench/fuzz/fuzzer.h"

int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace cmwatch;
  struct Listener : dialect::LogReader::Listener {
    void on_event(const std::string& /*host*/, const Event& event, std::uint64_t /*tag*/) override {
      if (const auto* sign = event.as<LoggedSign>()) require(sign->words.text().find('\x1b') == std::string::npos);
    }
  } listener;
  try {
    const dialect::Dialects dialects({{"site.json", std::string(as_text(data, size))}});
    dialect::LogReader reader(listener, dialects);
    for (const std::string& example : dialects.all().front().rules->examples()) reader.read({.message = example});
    reader.flush();
  } catch (const dialect::RuleError& error) {
    require(std::string_view(error.what()).starts_with("site.json"));
  }
  return 0;
}
