// The numbered texts and binary addresses of an event.
#include <gtest/gtest.h>

#include <set>

#include "agent/model/address.h"
#include "probes/events/event.h"

namespace cmwatch {
namespace {

TEST(TextId, WhatIsReadSurvivesAFloodAndWhatIsNotNeverReadsAsAnother) {
  const Event held{.device = "mlx5_0", .payload = Coverage{.why_down = "because"}};
  const TextId dropped("slurm:4711");
  std::set<const std::string*> places;
  for (int i = 0; i < 300'000; ++i) {
    const std::string name = "flood-" + std::to_string(i);
    const TextId id(name);
    ASSERT_EQ(id.text(), name);
    places.insert(&id.text());
    if (!TextId::is_table_full()) continue;
    keep_texts(held);
    TextId::forget_unused();
  }
  EXPECT_EQ(held.device.text(), "mlx5_0");
  EXPECT_EQ(held.as<Coverage>()->why_down, TextId("because"));
  EXPECT_EQ(dropped.text(), "");
  EXPECT_LT(places.size(), 100'000U);
}

TEST(Name, LivesAsLongAsItsLastHolderAndSortsByItsText) {
  std::optional<Name> first("held twice");
  const Name copy = *first;
  first.reset();
  std::set<std::size_t> numbers;
  for (int i = 0; i < 10'000; ++i) numbers.insert(Name("passing-" + std::to_string(i)).hash());
  EXPECT_EQ(numbers.size(), 1U);
  EXPECT_EQ(copy.text(), "held twice");
  EXPECT_EQ(copy, Name("held twice"));
  EXPECT_LT(Name("a later name"), copy);
}

TEST(Endpoint, ReadsAsItWasSpeltAndKnowsItsHostAndPort) {
  for (const auto& [text, host, port] : {std::tuple("192.0.2.1:7471", "192.0.2.1", 7471),
                                         {"[2001:db8::1]:20049", "2001:db8::1", 20049},
                                         {"lid-12", "lid-12", 0},
                                         {"storage-3:4420", "storage-3", 4420}}) {
    const Endpoint endpoint(text);
    EXPECT_EQ(endpoint.text(), text);
    EXPECT_EQ(endpoint.host(), Address::of(host));
    EXPECT_EQ(endpoint.port(), port);
    EXPECT_EQ(Endpoint(endpoint.host(), endpoint.port()), endpoint);
  }
}

TEST(TextId, AnUnsharedTextGoesAlone) {
  const TextId shared("a line");
  const TextId own = TextId::unshared("a line");
  EXPECT_EQ(own, shared);
  own.forget_if_unshared();
  shared.forget_if_unshared();
  EXPECT_EQ(TextId::unshared("another").text(), "another");
  EXPECT_EQ(own.text(), "");
  EXPECT_EQ(shared.text(), "a line");
}

TEST(SocketAddress, GivesItsTextBack) {
  for (const char* ip :
       {"192.0.2.1", "192.0.2.1:0", "0.0.0.0:7471", "[::]:1", "[fe80::1]", "[::ffff:192.0.2.1]:65535"}) {
    EXPECT_EQ(SocketAddress(ip).text(), ip);
    EXPECT_TRUE(SocketAddress(ip).is_ip()) << ip;
  }
  for (const char* other : {"", "lid-12", "node7:4420", "192.0.2.1:99999", "192.0.2.1:07", "[2001:DB8::1]:1", "["}) {
    EXPECT_EQ(SocketAddress(other).text(), other);
    EXPECT_FALSE(SocketAddress(other).is_ip()) << other;
  }
  EXPECT_EQ(SocketAddress("node7:4420").port(), 4420);
  EXPECT_EQ(SocketAddress("[::]:9"), SocketAddress::wildcard(true, 9));
  EXPECT_EQ(SocketAddress("192.0.2.1:9").without_port(),
            SocketAddress::of_gid({0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 255, 255, 192, 0, 2, 1}));
}

}  // namespace
}  // namespace cmwatch
