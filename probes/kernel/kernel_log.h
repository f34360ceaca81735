// Follows /dev/kmsg for destroy timeouts, hung tasks and the errors of drivers and consumers,
// and remembers the latest lines as evidence.
#pragma once

#include <deque>
#include <optional>
#include <string>

#include "probes/common/handle.h"
#include "probes/dialects/log_reader.h"
#include "probes/events/event.h"

namespace cmwatch::kernel {

class KernelLog final : dialect::LogReader::Listener {
 public:
  // What the log already holds goes into the tail, but yields no events.
  explicit KernelLog(EventSink sink);
  // `records` gives one record for each read. `sysfs` is where that is mounted.
  KernelLog(EventSink sink, UniqueFd records, std::string sysfs);

  int fd() const { return device_.get(); }
  // Why the log cannot be read; empty if it can.
  const std::string& error() const { return error_; }
  void drain();
  void learn_devices();
  std::string tail() const;
  // False once a timeout's line shows that the kernel has the first form of that function, which takes no state.
  bool has_prior_states() const { return has_prior_states_; }

 private:
  bool read_record(bool is_news);
  void on_event(const std::string& host, const Event& event, std::uint64_t tag) override;
  // Nothing if the host has no such device.
  std::optional<std::string> rdma_name_of(const std::string& device);

  EventSink sink_;
  UniqueFd device_;
  std::string error_;
  std::string sysfs_;
  RecentMap<std::string, std::string, 2048> rdma_names_;  // by PCI address and by name
  dialect::LogReader reader_{*this};
  std::deque<std::string> tail_;
  std::optional<std::uint64_t> next_sequence_;
  std::optional<Nanos> flush_at_;
  bool has_prior_states_ = true;
};

}  // namespace cmwatch::kernel
