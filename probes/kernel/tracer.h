// Tracepoints and kprobes as events, with kernel addresses turned into names or hidden.
#pragma once

#include <memory>
#include <string>

#include "probes/kernel/armed_signals.h"
#include "probes/kernel/device_names.h"
#include "probes/kernel/kernel_symbols.h"
#include "probes/kernel/thread_names.h"
#include "probes/kernel/time_merger.h"
#include "probes/kernel/trace_buffers.h"

namespace cmwatch::kernel {

struct TracerOptions {
  Kprobes kprobes = Kprobes::all;
  std::size_t buffer_kib = 0;
  std::uint32_t prober_uid = 0;  // the user that `cmwatch prober` becomes
};

class Tracer {
 public:
  static Result<std::unique_ptr<Tracer>> start(const TracerOptions& options, TimeMerger& merger);

  void add_descriptors(std::vector<pollfd>& descriptors) const { buffers_.add_descriptors(descriptors); }
  void drain();
  // True once a module or a device has come or gone since the last refresh().
  bool wants_refresh() const { return wants_refresh_; }
  void refresh();
  const ArmedSignals& signals() const { return signals_; }

 private:
  Tracer(std::unique_ptr<TraceInstance> instance, const TracerOptions& options, TimeMerger& merger);
  void accept_record(Nanos time, std::string_view data);
  void replace_kernel_addresses(signals::Hit& hit);
  std::string module_at(std::uint64_t address);
  void check_layout(const signals::Hit& hit);

  std::unique_ptr<TraceInstance> instance_;  // outlives the buffers: it cannot be removed while they are open
  TraceBuffers buffers_;
  ArmedSignals signals_;
  ThreadNames threads_;
  TimeMerger& merger_;
  EventSink sink_ = [this](const Event& loss) { merger_.add(loss); };
  std::uint64_t salt_;
  bool wants_refresh_ = true;
  std::optional<ModuleMap> modules_;
  const Signal& device_lookup_ = signals::device_lookup();
  DeviceNames devices_;
  bool layout_fits_ = false;
  int misreads_ = 0;
  std::uint32_t mover_ = 0;  // the thread that is taking a device to another namespace
};

}  // namespace cmwatch::kernel
