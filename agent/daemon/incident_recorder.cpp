#include "agent/daemon/incident_recorder.h"

#include <sys/stat.h>
#include <sys/utsname.h>

#include <nlohmann/json.hpp>

#include "agent/sources/scratch_directory.h"
#include "exporters/status_page.h"
#include "probes/common/clock.h"
#include "probes/common/files.h"
#include "probes/events/time_text.h"

namespace cmwatch {
namespace {

constexpr int kBundleVersion = 1;
// The rest of a storm's first round, and the applications' own reports, arrive within this.
constexpr std::chrono::seconds kSettle{2};
constexpr Nanos kFlushTimeout = 8 * kSecond;
constexpr Nanos kRecordingAge = 600 * kSecond;
constexpr std::uint64_t kRecordingBytes = std::uint64_t{64} << 20;
constexpr std::size_t kMaxStuckListed = 512;
constexpr std::size_t kMaxWaiting = 4;

nlohmann::json describe_incident(const Incident& first, Nanos began, Snapshot snapshot) {
  const std::size_t stuck = snapshot.stuck.size();
  snapshot.stuck.resize(std::min(stuck, kMaxStuckListed));
  utsname system{};
  uname(&system);
  nlohmann::json incident = status_json(snapshot, monotonic_now(), true);
  incident.update({{"version", kBundleVersion},
                   {"time", format_utc(began)},
                   {"host", system.nodename},
                   {"kernel", system.release},
                   {"cause", first.cause},
                   {"message", first.message},
                   {"id", first.fault != 0 ? nlohmann::json(Fault{.id = first.fault}.id_text()) : nlohmann::json()},
                   {"state", name(first.state)},
                   {"stuck_count", stuck},
                   {"devices", series_json(snapshot.metrics, Metric::device_info)},
                   {"cm_counters",
                    {{"sent", series_json(snapshot.metrics, Metric::messages_sent)},
                     {"retried", series_json(snapshot.metrics, Metric::messages_retried)},
                     {"received", series_json(snapshot.metrics, Metric::messages_received)},
                     {"duplicate", series_json(snapshot.metrics, Metric::messages_duplicate)}}}});
  return incident;
}

std::string dump(const nlohmann::json& value) {
  return value.dump(2, ' ', false, nlohmann::json::error_handler_t::replace) + "\n";
}

// The least grave go first, and of those the oldest. Past `max_age`, a bundle's gravity no longer protects it.
void prune_bundles(const std::string& directory, std::size_t keep, Nanos max_age) {
  std::vector<std::pair<Gravity, std::string>> bundles;
  for (const std::string& bundle : list_directory(directory)) {
    const std::string path = directory + "/" + bundle;
    const auto incident =
        nlohmann::json::parse(read_file(path + "/incident.json", 64 << 20).value_or({}), nullptr, false);
    const bool counts = bundle > file_stamp(wall_now() - max_age) && incident.is_object() &&
                        incident.contains("cause") && incident["cause"].is_string();
    bundles.emplace_back(counts ? gravity_of(incident["cause"].get<std::string>()) : Gravity::of_a_program, path);
  }
  std::sort(bundles.begin(), bundles.end());
  for (std::size_t i = 0; i + keep < bundles.size(); ++i) remove_tree(bundles[i].second);
}

}  // namespace

std::string evidence_page(const Monitor& monitor, LttngSource& lttng) {
  const std::uint64_t flush = lttng.request_flush();
  const Nanos deadline = monotonic_now() + kFlushTimeout;
  while (!lttng.flushed(flush) && monotonic_now() < deadline) usleep(50'000);
  nlohmann::json incident = describe_incident({}, wall_now(), monitor.snapshot());
  if (!lttng.flushed(flush)) incident["missing"].push_back("the latest events: LTTng did not hand them over in time");
  return dump(incident);
}

IncidentRecorder::IncidentRecorder(const Config& config, const StateDirectory& state, Monitor& monitor,
                                   LttngSource& lttng, const Recording& recording, LogWriter& log)
    : config_(config),
      state_(state),
      monitor_(monitor),
      lttng_(lttng),
      recording_(recording),
      log_(log),
      hook_(config, monitor, log),
      thread_([this](const std::stop_token& stop) { run(stop); }) {
  monitor_.set_incident_handler([this](const Incident& incident) {
    if (incident.blame != Blame::local_device && !runs_hook(incident)) return;
    const std::lock_guard lock(mutex_);
    if (incident.state != FaultState::active) {
      if (config_.hook_at_end && runs_hook(incident) && ended_.size() < kMaxWaiting * kMaxWaiting)
        ended_.push_back({incident, wall_now()});
      return changed_.notify_all();
    }
    // The hang's evidence will have its fault's too.
    std::erase_if(waiting_, [&](const Waiting& earlier) {
      return incident.fault != 0 && earlier.incident.fault == incident.fault &&
             earlier.incident.gravity() <= incident.gravity();
    });
    const auto is_lesser = [&](const Waiting& other) { return other.incident.gravity() < incident.gravity(); };
    waiting_.insert(std::ranges::find_if(waiting_, is_lesser), {incident, wall_now()});
    if (waiting_.size() > kMaxWaiting) waiting_.pop_back();
    changed_.notify_all();
  });
}

bool IncidentRecorder::runs_hook(const Incident& incident) const {
  const auto& blames = config_.hook_blames;
  return !incident.blame || std::find(blames.begin(), blames.end(), name(*incident.blame)) != blames.end();
}

IncidentRecorder::~IncidentRecorder() { monitor_.set_incident_handler({}); }

void IncidentRecorder::run(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (changed_.wait(lock, stop, [&] { return !waiting_.empty() || !ended_.empty(); })) {
    if (waiting_.empty()) {
      const Waiting last = std::move(ended_.front());
      ended_.pop_front();
      lock.unlock();
      if (!stop.stop_requested())
        hook_.start_at_end(dump(describe_incident(last.incident, last.began, monitor_.snapshot())));
      lock.lock();
      continue;
    }
    changed_.wait_for(lock, stop, kSettle, [] { return false; });
    const Waiting first = std::move(waiting_.front());
    waiting_.pop_front();
    lock.unlock();
    save(first, stop);
    lock.lock();
  }
}

void IncidentRecorder::save(const Waiting& waiting, const std::stop_token& stop) {
  nlohmann::json incident = describe_incident(waiting.incident, waiting.began, monitor_.snapshot());
  const std::uint64_t flush = lttng_.request_flush();
  const Nanos deadline = monotonic_now() + kFlushTimeout;
  while (!lttng_.flushed(flush) && !stop.stop_requested() && monotonic_now() < deadline) usleep(50'000);

  const std::string stamp = file_stamp(wall_now());
  const std::string bundle = state_.incidents() + "/" + stamp;
  const auto written = write_bundle(bundle, dump(incident));
  incident["bundle"] = nullptr;
  if (written) {
    // One incident keeps one bundle, and the later has all that the earlier had.
    const auto [earlier_fault, earlier] =
        std::exchange(last_saved_, {runs_hook(waiting.incident) ? 0 : waiting.incident.fault, stamp});
    const bool replaces = earlier_fault != 0 && earlier_fault == waiting.incident.fault;
    if (replaces) remove_tree(state_.incidents() + "/" + earlier);
    fold_outages(waiting.incident, stamp);
    prune_bundles(state_.incidents(), config_.max_incidents, config_.recording_max_age);
    if (path_exists(bundle)) {
      incident["bundle"] = bundle;
      log_.note(Severity::info, "saved the evidence in " + state_.name() + "/incidents/" + stamp +
                                    (replaces ? ", in place of " + earlier : ""));
    } else {
      log_.note(Severity::info, "kept no evidence: each bundle that incidents.keep allows is of a worse incident");
    }
  } else {
    log_.note(Severity::error, "could not save the evidence: " + written.error().message);
  }
  if (runs_hook(waiting.incident)) hook_.start(waiting.incident.gravity(), dump(incident));
}

// A link's first outages are known to be flapping only later, and that bundle has their recording too.
void IncidentRecorder::fold_outages(const Incident& incident, const std::string& stamp) {
  const Nanos now = monotonic_now();
  std::erase_if(outages_, [&](const auto& outage) {
    const bool is_folded = incident.cause == name(FaultCause::flapping) && outage.first == incident.device &&
                           now - outage.second.first <= kRecordingAge;
    if (is_folded) remove_tree(state_.incidents() + "/" + outage.second.second);
    return is_folded || now - outage.second.first > kRecordingAge;
  });
  if (incident.cause == name(FaultCause::port_down)) outages_.emplace(incident.device, std::pair(now, stamp));
}

Result<> IncidentRecorder::write_bundle(const std::string& bundle, const std::string& description) const {
  namespace fs = std::filesystem;
  const std::string draft = state_.run() + "/incident-draft";
  remove_tree(draft);
  if (mkdir(draft.c_str(), 0750) != 0 || mkdir((draft + "/traces").c_str(), 0750) != 0)
    return errno_error("cannot make " + draft);
  if (auto written = replace_file(draft + "/incident.json", description); !written) return written;
  if (auto written = replace_file(draft + "/kernel-messages.txt", monitor_.kernel_messages()); !written) return written;
  // Hard links cost no space now, and outlive the pruning of the recording.
  for (const std::string& chunk : recording_.latest(kRecordingAge, kRecordingBytes)) {
    const fs::path copy = fs::path(draft) / "traces" / fs::path(chunk).filename();
    std::error_code error;
    fs::copy(chunk, copy, fs::copy_options::recursive | fs::copy_options::create_hard_links, error);
    if (error) fs::copy(chunk, copy, fs::copy_options::recursive | fs::copy_options::skip_existing, error);
    if (error) remove_tree(copy);
  }
  if (std::rename(draft.c_str(), bundle.c_str()) != 0) return errno_error("cannot make " + bundle);
  return {};
}

}  // namespace cmwatch
