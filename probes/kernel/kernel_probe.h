// The one privileged process: a single loop that forwards the kernel's CM events in time order.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>

#include "probes/kernel/destroy_watch.h"
#include "probes/kernel/event_server.h"
#include "probes/kernel/kernel_consumers.h"
#include "probes/kernel/kernel_log.h"
#include "probes/kernel/owner_watch.h"
#include "probes/kernel/qp_move_filter.h"
#include "probes/kernel/removal_watch.h"
#include "probes/kernel/time_merger.h"
#include "probes/kernel/tracer.h"
#include "probes/kernel/verbs_watch.h"

namespace cmwatch::kernel {

struct ProbeOptions {
  TracerOptions tracer;
  std::function<void()> heartbeat;  // about once a second
  std::function<void(const Coverage&)> coverage_changed;
  int wait_channels = -1;  // a listener
};

class KernelProbe {
 public:
  // Arms all that the kernel offers. What it lacks shows as coverage, never as an error.
  KernelProbe(UniqueFd listener, ProbeOptions options);
  KernelProbe(const KernelProbe&) = delete;
  KernelProbe& operator=(const KernelProbe&) = delete;

  // Returns once `stop` is readable.
  void run(int stop);

 private:
  void refresh();
  void report(const Event& coverage);
  Event log_coverage(const Event& kprobe_coverage);
  void forward(Nanos limit);
  void send_log_tail(Nanos time);
  void pass_on(Event& event);
  void add_evidence(Event& event);
  bool wait(int stop, Nanos deadline);

  ProbeOptions options_;
  TimeMerger merger_;
  EventSink hold_ = [this](const Event& event) { merger_.add(event); };
  EventServer server_;
  KernelLog log_{hold_};
  RemovalWatch removals_;
  OwnerWatch owners_;
  KernelConsumers consumers_;
  VerbsWatch verbs_;
  QpMoveFilter qp_moves_;
  DestroyWatch destroys_;
  Nanos last_event_ = 0;
  std::unique_ptr<Tracer> tracer_;
  std::string tracer_error_;
  Nanos next_tracer_start_ = 0;
  std::map<Source, Coverage> coverage_;
  std::optional<std::uint64_t> cm_generation_;
  bool kernel_logs_timeouts_ = false;
  std::optional<Nanos> last_tail_;
  bool tail_owed_ = false;
  std::string tail_sent_;
  int stacks_left_ = 0;
};

}  // namespace cmwatch::kernel
