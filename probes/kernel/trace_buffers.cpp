#include "probes/kernel/trace_buffers.h"

extern "C" {
#include <kbuffer.h>
}

#include "probes/common/procfs.h"

namespace cmwatch::kernel {

TraceBuffers::TraceBuffers(const TraceInstance& instance, std::size_t buffer_kib)
    : instance_(instance),
      page_(static_cast<std::size_t>(::sysconf(_SC_PAGESIZE))),
      // Twice the buffer, so that a CPU which never stops writing cannot keep us from the others.
      pages_per_drain_(2 * (buffer_kib * 1024 / page_.size() + 2)) {
  for (int cpu = 0, count = possible_cpus(); cpu < count; ++cpu) {
    if (UniqueFd buffer = instance.open_buffer(cpu)) cpus_.push_back({.number = cpu, .buffer = std::move(buffer)});
  }
}

void TraceBuffers::add_descriptors(std::vector<pollfd>& descriptors) const {
  for (const Cpu& cpu : cpus_) {
    if (cpu.online) descriptors.push_back({cpu.buffer.get(), POLLIN, 0});
  }
}

bool TraceBuffers::read_page(Cpu& cpu) {
  const ssize_t size = ::read(cpu.buffer.get(), page_.data(), page_.size());
  // A CPU that has never been online has no buffer yet, and polling it would return at once.
  cpu.online = size >= 0 || errno == EAGAIN || errno == EINTR;
  return size > 0;
}

void TraceBuffers::drain(const RecordSink& records, const EventSink& losses) {
  const Handle<kbuffer, kbuffer_free> parser(kbuffer_alloc(KBUFFER_LSIZE_SAME_AS_HOST, KBUFFER_ENDIAN_SAME_AS_HOST));
  if (!parser) throw std::bad_alloc();
  for (Cpu& cpu : cpus_) {
    for (std::size_t pages = 0; pages < pages_per_drain_ && read_page(cpu); ++pages) {
      if (kbuffer_load_subbuffer(parser.get(), page_.data()) != 0) continue;
      unsigned long long time = 0;
      const void* data = kbuffer_read_event(parser.get(), &time);
      if (kbuffer_missed_events(parser.get()) != 0) report_overrun(cpu, static_cast<Nanos>(time), losses);
      for (; data != nullptr; data = kbuffer_next_event(parser.get(), &time)) {
        records(static_cast<Nanos>(time),
                {static_cast<const char*>(data), static_cast<std::size_t>(kbuffer_event_size(parser.get()))});
      }
    }
  }
}

// A full page has no room to say how many records were lost before it, so the count comes from the CPU's statistics.
void TraceBuffers::report_overrun(Cpu& cpu, Nanos time, const EventSink& losses) const {
  const auto total = instance_.overwritten_records(cpu.number);
  if (total == cpu.overwritten) return;
  std::int64_t lost = 0;
  if (total) {
    lost = *total > cpu.overwritten ? *total - cpu.overwritten : *total;  // a module's unload resets the count
    cpu.overwritten = *total;
  }
  losses(loss_event(time, Source::tracefs, lost, "the trace buffer overflowed: raise kernel.buffer_kib"));
}

}  // namespace cmwatch::kernel
