// What a connection and a listener have in common: one traced CM id, and a lock of their own.
#pragma once

#include <cmwatch/engine.h>

#include <mutex>

#include "probes/engine/queue_pair.h"
#include "probes/runtime/id_trace.h"

namespace cmwatch::engine {

class Endpoint {
 public:
  explicit Endpoint(std::shared_ptr<Core> core);
  Endpoint(const Endpoint&) = delete;
  Endpoint& operator=(const Endpoint&) = delete;
  virtual ~Endpoint() = default;

  std::uint64_t serial() const { return serial_; }
  runtime::Label label() const;

  virtual void on_cm_event(const rdma_cm_event& event) = 0;
  // For a removal that brought this id no event.
  void on_device_lost(const Device& device);
  // Ends it without a further event.
  virtual void close() = 0;

 protected:
  // The rest need `mutex_` held.
  virtual void device_removed() = 0;
  void create_id();
  // Hands the id and its QP to the reaper.
  void release_id();

  // Times one librdmacm call. Returns its errno, or 0.
  template <typename Function>
  int timed(Call call, Function function) {
    const runtime::CallTimer timer(call);
    const int error = function() == 0 ? 0 : errno;
    trace_.emit(timer.stop(error));
    return error;
  }

  const std::shared_ptr<Core> core_;
  const std::uint64_t serial_;
  mutable std::mutex mutex_;
  rdma_cm_id* id_ = nullptr;  // owned until release_id(), as a destroy may block
  runtime::IdTrace trace_{Origin::engine};
  std::shared_ptr<Device> device_;
  std::shared_ptr<QueuePair> queue_pair_;
};

Event removal_event(EventType type);

}  // namespace cmwatch::engine
