// docs/faults.md shows the rules that the judge has. With CMWATCH_REWRITE=1, this test writes that table.
#include <fmt/format.h>
#include <gtest/gtest.h>

#include <fstream>
#include <set>
#include <sstream>

#include "agent/judge/rules.h"

namespace cmwatch {
namespace {

std::string line_of(FaultCause cause) {
  std::set<std::string_view> endings;
  bool is_state = false;
  std::optional<bool> only_suggests;
  for (const rules::Row& row : rules::rows()) {
    if (row.cause != cause) continue;
    only_suggests = only_suggests.value_or(true) && row.only_suggests;
    is_state = is_state || sort_of(row.needs) == FactSort::state;
    if (!row.ending.empty()) endings.insert(row.ending);
  }
  if (cause == FaultCause::rank_stalled) only_suggests = false;  // its row is for logs, and stalls.cpp has the rest
  const Fault example{.cause = cause, .device = "DEVICE", .target = "…"};
  return fmt::format("`{}`{} | {} | {} |\n", name(cause), only_suggests == true ? " (?)" : "", example.summary(),
                     is_state ? "that ends" : fmt::to_string(fmt::join(endings, ", or ")));
}

TEST(Manual, ShowsTheJudgesRules) {
  std::string table = "| Blame | Cause | Says | Is over when |\n|---|---|---|---|\n";
  for (const Blame blame : all<Blame>()) {
    std::string heading = fmt::format("`{}` ", name(blame));
    for (const FaultCause cause : all<FaultCause>()) {
      if (blame_of(cause) == blame) table += fmt::format("| {}| {}", std::exchange(heading, {}), line_of(cause));
    }
  }
  const std::string path = CMWATCH_TEST_DATA "/../../docs/faults.md";
  std::string page = (std::stringstream() << std::ifstream(path).rdbuf()).str();
  const std::size_t begin = page.find("| Blame | Cause |");
  ASSERT_NE(begin, std::string::npos);
  const std::size_t size = page.find("\n\n", begin) + 1 - begin;
  if (std::getenv("CMWATCH_REWRITE") != nullptr)
    std::ofstream(path) << std::string(page).replace(begin, size, table);  // NOLINT(concurrency-mt-unsafe)
  EXPECT_EQ(page.substr(begin, size), table) << "run this test with CMWATCH_REWRITE=1";
}

}  // namespace
}  // namespace cmwatch
