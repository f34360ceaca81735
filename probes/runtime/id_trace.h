// One CM id's life as rdma_cm events. The engine and the preload probe share it, so both tell the same story.
#pragma once

#include <rdma/rdma_cma.h>

#include "probes/runtime/tracer.h"

namespace cmwatch::runtime {

// Wall and thread CPU time of one librdmacm call, and how many others were in progress. The CPU time may be up to
// 1 ms too high.
class CMWATCH_EXPORT CallTimer {
 public:
  explicit CallTimer(Call call) noexcept;
  CallTimer(const CallTimer&) = delete;
  CallTimer& operator=(const CallTimer&) = delete;
  ~CallTimer();

  // `error` is the call's errno, or 0.
  Record stop(int error) const noexcept;

 private:
  Call call_;
  int callers_;
  Nanos start_;
  Nanos cpu_start_;
};

// Not thread-safe. Each transition is emitted once, whatever order the calls and events come in.
class CMWATCH_EXPORT IdTrace {
 public:
  explicit IdTrace(Origin origin) noexcept : label_(new_label(origin)) {}

  const Label& label() const { return label_; }
  CmState state() const { return state_; }
  bool pending() const { return pending_; }
  Nanos duration(Phase phase) const { return durations_[static_cast<std::size_t>(phase)]; }

  // Copies the addresses and the device, which the id gains as it resolves.
  void describe(const rdma_cm_id* id) noexcept;
  void resolving_address(const sockaddr* destination) noexcept;
  void resolving_route() noexcept;
  void requested(const rdma_cm_id* id) noexcept;
  void connecting() noexcept;
  void accepted() noexcept;
  void listening() noexcept;
  void disconnecting() noexcept;
  void end_attempt(Outcome outcome, int status) noexcept;
  // For an attempt that is found to have succeeded, nobody knows when.
  void found_established() noexcept;
  void on_event(const rdma_cm_id* id, int event, int status) noexcept;
  // Ends whatever is still open, as a destroy does.
  void close() noexcept;
  void emit(const Record& record) const noexcept { runtime::emit(label_, record); }

 private:
  void begin(Side side) noexcept;
  void step(Step step, Nanos duration = 0) const noexcept;
  void resolved(Phase phase, Step done) noexcept;
  void end_connection(Ending ending, int status) noexcept;

  Label label_;
  Side side_ = Side::active;
  CmState state_ = CmState::idle;
  bool begun_ = false;
  bool pending_ = false;
  bool connected_ = false;
  bool datagram_ = false;
  Nanos phase_start_ = 0;  // 0 while nothing is outstanding
  std::array<Nanos, 3> durations_{};
};

// Emits qp_event or port_event. `label` names the QP's connection where it is known.
CMWATCH_EXPORT void trace_async_event(Label label, const ibv_context* context, const ibv_async_event& event) noexcept;

}  // namespace cmwatch::runtime
