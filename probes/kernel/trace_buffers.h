// Reads the instance's ring buffer of each CPU without blocking.
#pragma once

#include <poll.h>

#include <functional>
#include <string_view>
#include <vector>

#include "probes/kernel/trace_instance.h"

namespace cmwatch::kernel {

class TraceBuffers {
 public:
  using RecordSink = std::function<void(Nanos time, std::string_view data)>;

  TraceBuffers(const TraceInstance& instance, std::size_t buffer_kib);

  bool empty() const { return cpus_.empty(); }
  void add_descriptors(std::vector<pollfd>& descriptors) const;
  // Yields at least all that was written before the call, one CPU after another. Overruns go to `losses`.
  void drain(const RecordSink& records, const EventSink& losses);

 private:
  struct Cpu {
    int number = 0;
    UniqueFd buffer;
    bool online = true;
    std::int64_t overwritten = 0;
  };

  bool read_page(Cpu& cpu);
  void report_overrun(Cpu& cpu, Nanos time, const EventSink& losses) const;

  const TraceInstance& instance_;
  std::vector<char> page_;
  std::size_t pages_per_drain_;
  std::vector<Cpu> cpus_;
};

}  // namespace cmwatch::kernel
