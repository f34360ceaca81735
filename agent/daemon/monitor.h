// The agent's core, safe to call from any thread: events go in; they are analysed, logged and, if they did not come
// from LTTng, recorded there.
#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <span>

#include "agent/analysis/analyzer.h"
#include "agent/daemon/config.h"
#include "agent/daemon/incident.h"
#include "exporters/fault_log.h"
#include "exporters/log_writer.h"

namespace cmwatch {

class Monitor : private Observer {
 public:
  Monitor(const Config& config, LogWriter& log);

  // Runs with the monitor locked, so it must only take note.
  void set_incident_handler(std::function<void(const Incident&)> handler);
  void consume_host_event(const Event& event);
  void consume_application_events(std::span<const Event> events);
  // Each chunk starts with the sources' state, so that it can be read after older ones are pruned.
  void begin_host_chunk();
  // LTTng drops events in silence until its daemon has taken this process into the session, so they wait for that.
  void resume_recording();
  // Prints the summaries that are due.
  void flush_log(Nanos now);
  void finish();
  void count(Metric metric, MetricSet::Labels labels, double amount = 1);
  Snapshot snapshot() const;
  void list(const RowSink& sink) const;
  // For `cmwatch connections`: all of them, or one user's.
  std::string connections_page(std::optional<std::uint32_t> uid) const;
  // Before the first event.
  void resume(std::vector<Fact> facts, Nanos stored, bool same_boot);
  // On the agent's own clock.
  std::vector<Fact> facts() const;
  // These go up when a fact changes that bears on a fault, and when any does.
  std::pair<std::uint64_t, std::uint64_t> fact_changes() const;
  bool has_had_trouble(const Address& peer) const;
  bool sees_destroys() const;
  bool hears_applications() const;
  std::string kernel_messages() const;

 private:
  void on_finding(const Finding& finding) override;
  void on_fault(const Fault& fault) override;
  void on_incident(const Finding& first) override;
  void remember(const Event& event);
  void record(const Event& event);
  void write(const Event& event);
  void bound_texts();
  void close_windows(Nanos now);

  LogWriter& log_;
  mutable std::mutex mutex_;
  Analyzer analyzer_;
  LogLimiter limiter_;
  FaultLog faults_;
  MetricSet own_metrics_;
  std::function<void(const Incident&)> incident_handler_;
  std::map<std::string, Event> standing_;  // the boot, the latest coverage of each source, and each device and port
  std::atomic<bool> recording_ = false;
  bool chunk_is_new_ = true;
  std::vector<Event> unwritten_;
  std::int64_t unrecorded_ = 0;
  std::string kernel_messages_;
};

}  // namespace cmwatch
