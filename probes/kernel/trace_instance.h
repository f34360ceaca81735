// Our private tracefs instance and our kprobes. Nothing here touches another tracer's buffer, events or probes.
// tracefs serves better than BPF programs, since its formats describe themselves and vendors' modules often lack BTF.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "probes/common/handle.h"
#include "probes/common/result.h"
#include "probes/kernel/trace_record.h"
#include "probes/signals/signal.h"

struct tracefs_instance;

namespace cmwatch::kernel {

using signals::kTraceName;
using signals::Signal;

class TraceInstance {
 public:
  // Clears what an earlier probe left, then starts with every event off.
  static Result<std::unique_ptr<TraceInstance>> create(std::size_t buffer_kib);
  // Removes the instance and the kprobes. Fails, and changes nothing, while a probe reads from the instance.
  static Result<> remove();
  TraceInstance(const TraceInstance&) = delete;
  TraceInstance& operator=(const TraceInstance&) = delete;
  ~TraceInstance();

  // Nothing if the kernel has no such event now.
  std::optional<bool> is_enabled(const Signal& signal) const;
  std::optional<RecordFormat> enable(const Signal& signal);
  void disable(const Signal& signal);
  // Tries each of the alternatives.
  Result<> define_kprobe(const Signal& signal, std::span<const std::string> alternatives);
  void remove_kprobe(const Signal& signal);
  // Hits that the kernel could not deliver, by the name of each of our kprobes.
  struct Hits {
    std::int64_t taken = 0;
    std::int64_t missed = 0;
  };
  std::map<std::string, Hits> kprobe_hits() const;
  // True if something had switched the instance off.
  bool resume();

  UniqueFd open_buffer(int cpu) const;
  std::optional<std::int64_t> overwritten_records(int cpu) const;
  // Lines of "TID NAME" for threads that were traced lately.
  std::string saved_thread_names() const;

 private:
  explicit TraceInstance(tracefs_instance* instance);
  bool write(const std::string& file, const std::string& value);

  tracefs_instance* instance_;
  std::string top_;
  std::string directory_;
};

}  // namespace cmwatch::kernel
