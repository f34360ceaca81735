#include "agent/report/attempt_pairs.h"

#include <gtest/gtest.h>

namespace cmwatch {
namespace {

Attempt end_of_connection(int port, Side side) {
  Subject subject{.source = "192.0.2.1:" + std::to_string(port), .destination = "192.0.2.2:7471"};
  if (side == Side::passive) std::swap(subject.source, subject.destination);
  return {.subject = subject, .side = side};
}

TEST(AttemptPairs, ASecondHostThatShowsLatePairsWithTheLatestAttemptsOfTheFirst) {
  const std::string client = "client";
  const std::string server = "server";
  AttemptPairs join;
  for (int port = 0; port < 40'000; ++port) join.add(client, end_of_connection(port, Side::active));
  join.pair();
  EXPECT_TRUE(join.joined().empty());
  for (int port = 30'000; port < 40'000; ++port) join.add(server, end_of_connection(port, Side::passive));
  join.add(server, end_of_connection(50'000, Side::passive));
  join.add(client, end_of_connection(50'000, Side::active));
  join.pair();
  ASSERT_EQ(join.joined().size(), 1U);
  EXPECT_EQ(join.joined()[0].count, 10'001U);
}

}  // namespace
}  // namespace cmwatch
