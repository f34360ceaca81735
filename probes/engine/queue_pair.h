// An RC queue pair with its buffers. Not thread-safe.
//
// It is not attached to the CM id. librdmacm would then change it inside rdma_get_cm_event, where no lock of ours can
// keep another thread from destroying it.
#pragma once

#include <rdma/rdma_cma.h>

#include <string_view>

#include "probes/engine/device.h"
#include "probes/engine/inline_sizes.h"

namespace cmwatch::engine {

class QueuePair {
 public:
  struct Completions {
    std::vector<std::string> messages;
    ibv_wc_status error = IBV_WC_SUCCESS;  // the first, leaving out flushes
  };

  QueuePair(std::shared_ptr<Device> device, std::uint64_t serial, InlineSizes sizes, std::uint32_t depth);

  ibv_qp* native() const { return qp_.get(); }
  bool full() const { return sends_in_flight_ == depth_; }
  bool idle() const { return sends_in_flight_ == 0; }

  // To INIT, with every receive posted.
  void prepare(rdma_cm_id* id);
  // To RTS, with what the CM has learnt of the peer.
  void activate(rdma_cm_id* id);
  void shut_down() noexcept;
  // The queue is not full, and the message fits. Returns an errno, or 0.
  int send(std::string_view message);
  // Takes a bounded batch, and asks to be notified of more.
  Completions collect();

 private:
  void move_to(rdma_cm_id* id, ibv_qp_state state);
  int post_receive(std::uint32_t slot);
  char* receive_buffer(std::uint64_t slot) { return &buffers_[slot * sizes_.receive]; }
  char* send_buffer(std::uint64_t slot) { return receive_buffer(depth_) + slot * sizes_.send; }

  std::shared_ptr<Device> device_;
  InlineSizes sizes_;
  std::uint32_t depth_;
  std::uint32_t sends_in_flight_ = 0;
  std::uint32_t next_send_slot_ = 0;
  std::vector<char> buffers_;
  Handle<ibv_mr, ibv_dereg_mr> region_;
  Handle<ibv_cq, ibv_destroy_cq> cq_;
  Handle<ibv_qp, ibv_destroy_qp> qp_;
};

}  // namespace cmwatch::engine
