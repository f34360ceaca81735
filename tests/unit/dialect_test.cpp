#include <gtest/gtest.h>

#include "probes/dialects/log_reader.h"

namespace cmwatch::dialect {
namespace {

struct Deaf : LogReader::Listener {
  void on_event(const std::string& /*host*/, const Event& /*event*/, std::uint64_t /*tag*/) override {}
};

TEST(BuiltInRules, EachRowIsTheFirstOfItsFileToMatchItsExample) {
  for (const RuleFile& file : built_in_rule_files()) EXPECT_NO_THROW(Rules(file).check()) << file.name;
}

TEST(BuiltInRules, NoOtherDialectTakesARowsExample) {
  Deaf listener;
  const Dialects& dialects = Dialects::built_in();
  const LogReader reader(listener, dialects);
  for (const Dialects::Entry& entry : dialects.all()) {
    for (const std::string& example : entry.rules != nullptr ? entry.rules->examples() : std::vector<std::string>()) {
      // The reader looks for later keywords only after a failure.
      if ((dialects.keywords_in(example) & entry.keywords) == 0) continue;
      const Parsed own = entry.rules->parse(example, false);
      ASSERT_TRUE(own) << example;
      EXPECT_TRUE(reader.preview(example, true) == own) << example;
    }
  }
}

}  // namespace
}  // namespace cmwatch::dialect
