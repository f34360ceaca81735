#include "agent/sources/devices/inventory_worker.h"

#include <gtest/gtest.h>

#include <future>

#include "probes/common/clock.h"

namespace cmwatch {
namespace {

TEST(InventoryWorker, ADumpThatHangsIsReportedAndHoldsNobodyUp) {
  std::promise<void> release;
  InventoryWorker worker([released = release.get_future().share()](const EventSink& sink, bool) {
    released.wait();
    sink({.payload = InventoryEnded{}});
  });
  std::vector<std::pair<Kind, int>> seen;
  const EventSink sink = [&](const Event& event) {
    seen.emplace_back(event.kind(), event.is<Coverage>() && event.as<Coverage>()->up);
  };
  worker.start(false, 0);
  const Nanos late = monotonic_now() + 60 * kSecond;
  for (int i = 0; i < 2; ++i) worker.collect(late, sink);
  release.set_value();
  while (worker.busy() && monotonic_now() < late) worker.collect(late, sink);
  EXPECT_EQ(seen, (decltype(seen){{Kind::coverage, 0}, {Kind::coverage, 1}, {Kind::inventory_end, 0}}));
}

}  // namespace
}  // namespace cmwatch
