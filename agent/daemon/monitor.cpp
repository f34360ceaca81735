#include "agent/daemon/monitor.h"

#include <random>

#include "exporters/connection_list.h"
#include "probes/common/clock.h"
#include "probes/common/procfs.h"
#include "probes/events/text.h"
#include "probes/runtime/tracer.h"

namespace cmwatch {
namespace {

AnalysisOptions live_options(AnalysisOptions options) {
  std::random_device entropy;
  options.host = printable(own_host_name());
  options.seed = std::uniform_int_distribution<std::uint64_t>()(entropy);
  options.forgets = true;
  return options;
}

}  // namespace

Monitor::Monitor(const Config& config, LogWriter& log)
    : log_(log),
      analyzer_(live_options(config.analysis), *this),
      limiter_(config.log_burst, config.log_interval),
      faults_(config.log_burst, config.log_interval) {
  own_metrics_.set(Metric::build_info, {CMWATCH_VERSION}, 1);
}

void Monitor::set_incident_handler(std::function<void(const Incident&)> handler) {
  const std::lock_guard lock(mutex_);
  incident_handler_ = std::move(handler);
}

void Monitor::consume_host_event(const Event& event) {
  const std::lock_guard lock(mutex_);
  if (const auto* tail = event.as<LogTail>()) {
    kernel_messages_ = tail->lines;
    return;
  }
  // An idle host writes nothing.
  const bool idle_tick = event.is<Tick>() && !analyzer_.waits_for_time();
  if (!idle_tick && !event.replayed) record(event);
  remember(event);
  analyzer_.consume(event);
}

// Their keys give the order in which a chunk repeats them.
void Monitor::remember(const Event& event) {
  const auto device_key = [&] { return "/" + event.device.text() + "/"; };
  const auto forget_device = [&] {
    std::erase_if(standing_, [&](const auto& item) { return item.first.starts_with(device_key()); });
  };
  if (event.is<Booted>()) standing_[""] = event;
  if (const auto* coverage = event.as<Coverage>()) {
    standing_[std::string(name(coverage->source))] = event;
    chunk_is_new_ = chunk_is_new_ || event.replayed;
  }
  if (const auto* device = event.as<DeviceSeen>()) {
    standing_[device_key()] = event;
    if (!device->present) forget_device();
  }
  if (event.is<DeviceListed>()) standing_[device_key() + "index"] = event;
  if (const auto* gids = event.as<GidsListed>()) standing_[device_key() + "gids" + std::to_string(gids->port)] = event;
  if (const auto* known = event.as<PortKnown>(); known != nullptr && !known->is_accepted)
    standing_["~" + event.device.text() + "/" + std::to_string(known->port)] = event;
  if (event.is<QpWatch>()) standing_[device_key() + "qps"] = event;
  if (const auto* port = event.as<PortListed>()) standing_[device_key() + std::to_string(port->port)] = event;
  // Netlink will say how it is now. Repeated in a later chunk, the old state would end the fault in a replay.
  if (const auto* change = event.as<PortEvent>()) standing_.erase(device_key() + std::to_string(change->port));
  if (event.is<DeviceRemoved>())
    std::erase_if(standing_,
                  [&](const auto& item) { return item.first.starts_with(device_key()) && item.first != device_key(); });
}

void Monitor::record(const Event& event) {
  if (std::exchange(chunk_is_new_, false)) {
    for (auto& [key, state] : standing_) {
      if (auto* boot = state.payload.as<Booted>()) boot->uptime += event.time - state.time;
      state.time = event.time;
      write(state);
    }
  }
  write(event);
}

void Monitor::write(const Event& event) {
  constexpr std::size_t kMaxUnwritten = 4096;
  if (recording_ && runtime::record_host_event(event)) return;
  recording_ = false;
  if (unwritten_.size() < kMaxUnwritten) return unwritten_.push_back(event);
  if (!event.is<Tick>()) ++unrecorded_;
}

void Monitor::resume_recording() {
  if (recording_ || !runtime::await_host_recording()) return;
  const std::lock_guard lock(mutex_);
  recording_ = true;
  for (const Event& event : std::exchange(unwritten_, {})) write(event);
  if (unrecorded_ == 0) return;
  chunk_is_new_ = true;
  record(loss_event(monotonic_now(), Source::lttng, std::exchange(unrecorded_, 0), "LTTng did not record the agent"));
}

void Monitor::consume_application_events(std::span<const Event> events) {
  const std::lock_guard lock(mutex_);
  for (const Event& event : events) analyzer_.consume(event);
  bound_texts();
}

void Monitor::bound_texts() {
  if (!TextId::is_table_full()) return;
  for (const auto& [key, event] : standing_) keep_texts(event);
  for (const Event& event : unwritten_) keep_texts(event);
  TextId::forget_unused();
}

void Monitor::begin_host_chunk() {
  resume_recording();
  const std::lock_guard lock(mutex_);
  chunk_is_new_ = true;
}

void Monitor::on_finding(const Finding& finding) {
  const Nanos now = monotonic_now();
  close_windows(now);
  if (!faults_.folds(finding) && limiter_.admit(finding, now)) {
    log_.write(entry_for(finding, wall_now() - (now - finding.time())));
  } else {
    own_metrics_.add(Metric::log_suppressed, {finding.kind}, static_cast<double>(finding.count()));
  }
}

void Monitor::on_fault(const Fault& fault) {
  for (LogEntry& line : faults_.lines_for(fault, monotonic_now(), wall_now())) log_.write(std::move(line));
  if (!fault.is_resumed && incident_handler_)
    incident_handler_(
        {std::string(name(fault.cause)), fault.summary(), fault.id, fault.blame(), fault.device, fault.state});
}

void Monitor::on_incident(const Finding& first) {
  if (incident_handler_) incident_handler_({first.cause, entry_for(first, 0).message, first.fact.fault});
}

void Monitor::close_windows(Nanos now) {
  for (const Suppressed& summary : limiter_.close_windows(now)) log_.write(entry_for(summary, wall_now()));
  for (LogEntry& summary : faults_.summaries(now, wall_now())) log_.write(std::move(summary));
}

void Monitor::flush_log(Nanos now) {
  const std::lock_guard lock(mutex_);
  close_windows(now);
  bound_texts();
}

void Monitor::finish() {
  const std::lock_guard lock(mutex_);
  analyzer_.finish();
  close_windows(kLatestTime);
}

void Monitor::count(Metric metric, MetricSet::Labels labels, double amount) {
  const std::lock_guard lock(mutex_);
  own_metrics_.add(metric, labels, amount);
}

Snapshot Monitor::snapshot() const {
  const std::lock_guard lock(mutex_);
  Snapshot snapshot = analyzer_.snapshot();
  for (const Metric metric : {Metric::build_info, Metric::log_suppressed, Metric::hook_runs, Metric::device_queries,
                              Metric::device_query_delay}) {
    snapshot.metrics.family(metric) = own_metrics_.family(metric);
  }
  snapshot.metrics.set(Metric::log_dropped, {}, static_cast<double>(log_.dropped()));
  return snapshot;
}

void Monitor::list(const RowSink& sink) const {
  const std::lock_guard lock(mutex_);
  analyzer_.list(sink);
}

std::string Monitor::connections_page(std::optional<std::uint32_t> uid) const {
  std::string page;
  const std::lock_guard lock(mutex_);
  analyzer_.list([&](const ConnectionRow& row) {
    if (!uid || row.subject.owner.uid == *uid) encode_row(row, page);
  });
  const MetricSet metrics = analyzer_.snapshot().metrics;
  const auto level = [&](const char* signal) { return static_cast<int>(metrics.sum(Metric::coverage, {signal})); };
  encode_end({level("connections"), level("qps"), monotonic_now(), uid.has_value()}, page);
  return page;
}

void Monitor::resume(std::vector<Fact> facts, Nanos stored, bool same_boot) {
  const std::lock_guard lock(mutex_);
  analyzer_.resume(std::move(facts), stored, same_boot);
}

std::vector<Fact> Monitor::facts() const {
  std::vector<Fact> facts;
  const std::lock_guard lock(mutex_);
  analyzer_.facts().for_each([&](const Fact& fact) { facts.push_back(fact); });
  return facts;
}

std::pair<std::uint64_t, std::uint64_t> Monitor::fact_changes() const {
  const std::lock_guard lock(mutex_);
  return {analyzer_.facts().current_changes(), analyzer_.facts().changes()};
}

bool Monitor::has_had_trouble(const Address& peer) const {
  const std::lock_guard lock(mutex_);
  return analyzer_.facts().has_had_trouble(peer);
}

bool Monitor::sees_destroys() const {
  const std::lock_guard lock(mutex_);
  return analyzer_.sees_destroys();
}

bool Monitor::hears_applications() const {
  const std::lock_guard lock(mutex_);
  const auto state = standing_.find(std::string(name(Source::lttng)));
  return state != standing_.end() && state->second.as<Coverage>()->up;
}

std::string Monitor::kernel_messages() const {
  const std::lock_guard lock(mutex_);
  return kernel_messages_;
}

}  // namespace cmwatch
