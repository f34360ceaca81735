#include "agent/daemon/host_sources.h"

#include <poll.h>

#include "agent/sources/devices/schedules.h"
#include "agent/sources/links/port_history.h"
#include "probes/common/clock.h"
#include "probes/common/procfs.h"

namespace cmwatch {

HostSources::HostSources(const Config& config, std::string run_directory, DiskWorker& disk, Monitor& monitor,
                         LogWriter& log)
    : run_directory_(std::move(run_directory)),
      disk_(disk),
      monitor_(monitor),
      sink_([this, &monitor](const Event& event) {
        for (const auto& source : sources_) source->notice(event);
        monitor.consume_host_event(event);
      }) {
  sources_.push_back(std::make_unique<SysfsSchedule>(config.kernel));
  auto history = std::make_unique<PortHistory>(disk, run_directory_ + "/ports", config.ports);
  for (const std::string& file : history->damaged())
    log.note(Severity::warning,
             file + " is damaged, so the best rate of that port is forgotten; the port still counts as needed");
  sources_.push_back(std::move(history));
  if (config.kernel) {
    auto kernel = std::make_unique<KernelSource>(config.kernel_socket, run_directory_, disk, sink_);
    kernel_ = kernel.get();
    sources_.push_back(std::move(kernel));
  }
  const auto gates = std::make_shared<QueryGates>(config.qps ? config.qp_queries_per_second : 0);
  sources_.push_back(
      std::make_unique<InventorySchedule>(gates, load_connections_checkpoint(run_directory_).value_or({})));

  sources_.push_back(std::make_unique<DevicePollers>(
      PollerOptions{
          .run_directory = run_directory_,
          .max_devices = config.analysis.max_devices,
          .max_qps = config.analysis.max_qps,
          .has_failed =
              [&monitor](const SocketAddress& peer) { return monitor.has_had_trouble(Endpoint(peer).host()); },
          .spent =
              [&monitor](const std::string& device, Query query, double count) {
                monitor.count(Metric::device_queries, {device, query}, count);
              },
          .held_back =
              [&monitor](const std::string& device, Delay why, double seconds) {
                monitor.count(Metric::device_query_delay, {device, why}, seconds);
              }},
      disk, gates));
}

void HostSources::catch_up() {
  sink_({.time = monotonic_now(), .payload = Booted{boot_id(), read_clock(CLOCK_BOOTTIME)}});
  sources_.front()->poll(monotonic_now(), sink_);  // the devices, which the kernel's events are about
  if (kernel_ != nullptr) kernel_->catch_up(sink_);
  poll(-1);
}

bool HostSources::poll(int other) {
  std::vector<pollfd> ready{{other, POLLIN, 0}};
  for (const auto& source : sources_) ready.push_back({source->descriptor(), POLLIN, 0});
  ::poll(ready.data(), ready.size(), other < 0 ? 20 : 500);
  for (const auto& source : sources_) source->poll(monotonic_now(), sink_);
  return (ready[0].revents & POLLIN) != 0;
}

void HostSources::finish(bool probe_ends) {
  for (const auto& source : sources_) source->finish(sink_);
  ConnectionsCheckpoint connections;
  monitor_.list([&](const ConnectionRow& row) {
    if (row.state == IdState::established && row.qp == 0 && !row.subject.destination.empty())
      connections.established.insert(
          ConnectionsCheckpoint::key_of(row.subject.source.text(), row.subject.destination.text()));
  });
  save_checkpoint(disk_, run_directory_, connections);
  if (!probe_ends) return;
  for (const Source source : {Source::tracefs, Source::kprobe, Source::kmsg})
    sink_(coverage_event(monotonic_now(), source, false));
}

}  // namespace cmwatch
