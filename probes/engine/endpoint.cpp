#include "probes/engine/endpoint.h"

#include "probes/engine/core.h"
#include "probes/engine/system.h"

namespace cmwatch::engine {

Endpoint::Endpoint(std::shared_ptr<Core> core) : core_(std::move(core)), serial_(core_->next_serial()) {}

runtime::Label Endpoint::label() const {
  const std::lock_guard lock(mutex_);
  return trace_.label();
}

void Endpoint::on_device_lost(const Device& device) {
  const std::lock_guard lock(mutex_);
  if (device_.get() != &device) return;
  trace_.on_event(id_, RDMA_CM_EVENT_DEVICE_REMOVAL, 0);
  device_removed();
}

void Endpoint::create_id() {
  if (rdma_create_id(core_->channel(), &id_, as_context(serial_), RDMA_PS_TCP) != 0) {
    throw_errno("cannot create a CM id");
  }
  trace_ = runtime::IdTrace(Origin::engine);
}

void Endpoint::release_id() {
  if (id_ == nullptr) return;
  trace_.close();
  device_.reset();
  core_->destroy_later(std::exchange(id_, nullptr), std::move(queue_pair_), trace_);
}

Event removal_event(EventType type) {
  return {.type = type,
          .failure = Failure::device_removed,
          .status = -ENODEV,
          .reason = "its device was removed",
          .next_check = "check who removed the device"};
}

}  // namespace cmwatch::engine
