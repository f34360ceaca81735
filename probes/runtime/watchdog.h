// Reports a destroy that does not return, from another thread, while it is still stuck.
#pragma once

#include <functional>
#include <optional>

#include "probes/runtime/id_trace.h"

namespace cmwatch::runtime {

struct UnackedEvent {
  int event = -1;
  std::uint32_t fetched_by = 0;
};

struct WatchedDestroy {
  Label label{};
  CmState state = CmState::idle;
  std::uint32_t tid = 0;
  // Both run on the watchdog's thread, and may outlive the destroy by one call.
  std::function<std::optional<UnackedEvent>()> oldest_unacked{};
  std::function<void(Nanos waited)> on_timeout{};
};

// Spans one rdma_destroy_id on the calling thread: destroy_begin, a destroy_timeout each 10 s, and destroy_end.
class CMWATCH_EXPORT DestroyWatch {
 public:
  explicit DestroyWatch(WatchedDestroy destroy) noexcept;
  DestroyWatch(const DestroyWatch&) = delete;
  DestroyWatch& operator=(const DestroyWatch&) = delete;
  ~DestroyWatch();

 private:
  Label label_;
  Nanos start_;
};

}  // namespace cmwatch::runtime
