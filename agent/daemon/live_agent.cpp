#include "agent/daemon/live_agent.h"

#include <systemd/sd-daemon.h>

#include <list>
#include <nlohmann/json.hpp>

#include "agent/daemon/fact_keeper.h"
#include "agent/daemon/host_sources.h"
#include "agent/daemon/incident_recorder.h"
#include "agent/daemon/progress_route.h"
#include "agent/daemon/status_server.h"
#include "agent/sources/lttng/session_daemon.h"
#include "exporters/prometheus_text.h"
#include "exporters/status_page.h"
#include "probes/common/clock.h"
#include "probes/common/files.h"
#include "probes/common/unix_socket.h"

namespace cmwatch {
namespace {

constexpr Nanos kLoopStall = 30 * kSecond;
constexpr Nanos kTextfilePeriod = 5 * kSecond;
constexpr Nanos kShutdownWait = 15 * kSecond;

class LiveAgent {
 public:
  explicit LiveAgent(AgentResources resources)
      : config_(resources.config),
        state_(resources.state),
        supervisor_(resources.supervisor),
        stop_signal_(resources.stop_signal),
        // Where root's daemon exists at all, a private one would only hide that it is down.
        private_daemon_(supervisor_ == nullptr && !system_daemon_reachable() &&
                        std::getenv("NOTIFY_SOCKET") == nullptr),
        http_(std::move(resources.http)) {}

  // False if the LTTng thread is still blocked, and so cannot be destroyed.
  bool run() {
    if (http_) {
      const auto healthy = [this] { return monotonic_now() - last_turn_ < kLoopStall; };
      const auto ready = [this] { return ready_ && sees_anything(); };
      const bool is_open = config_.facts_open || !config_.http.users.empty();
      http_->start({metrics_route([this] { return metrics_page(); }), check_route("/healthz", healthy, "not healthy"),
                    check_route("/readyz", ready, "not ready"), facts_.route(is_open),
                    progress_route({monitor_, host_.devices(), config_.wait_channels_socket()}, is_open)});
    }
    lttng_.wait_until_open(kShutdownWait);
    host_.catch_up();
    lttng_.begin_reading();
    announce();
    while (!host_.poll(stop_signal_)) turn();
    return shut_down();
  }

 private:
  LttngOptions lttng_options() {
    return {.session_prefix = session_prefix(state_.name()),
            .run_directory = state_.run(),
            .buffer_kib = config_.recording_buffer_kib,
            .max_chunk_bytes = std::max<std::size_t>(config_.recording_max_mib / 2, 64) << 20,
            .mend_daemon = [this](bool broken) { return mend_daemon(broken); }};
  }

  LttngSinks lttng_sinks() {
    return {.applications = [this](std::span<const Event> events) { monitor_.consume_application_events(events); },
            .host = [this](const Event& event) { monitor_.consume_host_event(event); },
            .host_chunk_began = [this] { monitor_.begin_host_chunk(); },
            .host_session_runs = [this] { monitor_.resume_recording(); },
            .warn = [this](const std::string& message) { log_.note(Severity::warning, message); }};
  }

  Result<> mend_daemon(bool broken) const {
    if (private_daemon_) {
      if (broken) stop_own_session_daemon();
      return start_session_daemon();
    }
    if (supervisor_ != nullptr && broken) supervisor_->replace_daemon();
    if (supervisor_ != nullptr && !supervisor_->daemon_problem().empty()) return Error{supervisor_->daemon_problem()};
    return Error{"root's lttng-sessiond cannot be reached; start it, and put this user in the group `tracing`"};
  }

  std::string metrics_page() {
    Snapshot snapshot = monitor_.snapshot();
    // After a SIGKILL, the next run must not count again what this page shows.
    host_.save_position();
    lttng_.save_position();
    disk_.wait();
    snapshot.metrics.set(Metric::chunks_pruned, {}, static_cast<double>(recording_.pruned()));
    return render_prometheus(snapshot.metrics);
  }

  bool sees_anything() const { return monitor_.sees_destroys(); }

  void offer(AgentPage page, bool own, StatusServer::Page content) {
    auto listener = listen_unix(socket_path(state_.path(), page, own), own ? 0666 : 0660);
    if (listener) {
      pages_.emplace_back(std::move(*listener), std::move(content));
    } else {
      const std::string command(page == AgentPage::evidence ? "bundle" : name(page));
      log_.note(Severity::warning, "`cmwatch " + command + "` will not work: " + listener.error().message);
    }
  }

  // Tells `cmwatch run` that its events will be read, for as long as they will.
  void show_presence() {
    if (!monitor_.hears_applications()) return presence_.reset();
    if (!presence_)
      presence_ = listen_unix("@cmwatch-agent-" + (private_daemon_ ? std::to_string(getuid()) : "all"), 0).value_or({});
    while (accept_connection(presence_.get())) {
    }
  }

  void announce() {
    const auto status = [](const Snapshot& snapshot) { return status_json(snapshot, monotonic_now(), false).dump(); };
    offer(AgentPage::status, false, [=, this](uid_t) { return status(monitor_.snapshot()); });
    offer(AgentPage::status, true, [=, this](uid_t uid) { return status(as_seen_by(uid, monitor_.snapshot())); });
    offer(AgentPage::connections, false, [this](uid_t) { return monitor_.connections_page(std::nullopt); });
    offer(AgentPage::connections, true, [this](uid_t uid) { return monitor_.connections_page(uid); });
    offer(AgentPage::facts, false, [this](uid_t) { return facts_.page(); });
    offer(AgentPage::facts, true, [this](uid_t uid) { return facts_.page(0, kLatestTime, uid); });
    offer(AgentPage::evidence, false, [this](uid_t) { return evidence_page(monitor_, lttng_); });
    show_presence();
    if (private_daemon_) {
      log_.note(Severity::warning,
                "using a private LTTng session daemon, which sees only this user's programs; to see everyone's, start "
                "root's lttng-sessiond and join the group `tracing`");
    }
    if (monitor_.snapshot().metrics.family(Metric::device_info).empty()) {
      log_.note(Severity::info,
                "no RDMA device yet; if this host has one, load its driver and rdma_ucm (`cmwatch doctor` checks)");
    }
    ready_ = true;
    sd_notify(0, "READY=1");
    log_.note(Severity::info, "watching; state in " + state_.name() + (http_ ? ", metrics on " + http_->url() : ""));
  }

  void turn() {
    const Nanos now = monotonic_now();
    monitor_.flush_log(now);
    if (now - last_turn_ < kSecond) return;
    last_turn_ = now;
    sd_notify(0, "WATCHDOG=1");
    lttng_.check_stalled();
    show_presence();
    if (now - last_textfile_ >= kTextfilePeriod) write_textfile();
  }

  void write_textfile() {
    if (config_.textfile.empty()) return;
    last_textfile_ = monotonic_now();
    disk_.post(config_.textfile, [this, page = metrics_page()] {
      const auto written = replace_file(config_.textfile, page);
      if (!written && !textfile_failing_)
        log_.note(Severity::error, written.error().message + "; let the agent's user write to that directory");
      textfile_failing_ = !written;
    });
  }

  bool shut_down() {
    sd_notify(0, "STOPPING=1");
    const std::uint64_t flush = lttng_.request_flush();
    const Nanos deadline = monotonic_now() + kShutdownWait;
    while (!lttng_.flushed(flush) && !lttng_.check_stalled() && monotonic_now() < deadline) host_.poll(-1);
    incidents_.reset();
    host_.finish(supervisor_ != nullptr && supervisor_->started_probe());
    const bool stopped = lttng_.stop(lttng_.flushed(flush) ? kShutdownWait : 0);
    facts_.save();
    monitor_.finish();
    // A file that stayed would go on showing zeros for a host that nobody watches.
    if (!config_.textfile.empty()) disk_.post(config_.textfile, [this] { unlink(config_.textfile.c_str()); });
    disk_.wait();
    log_.note(Severity::info, "stopped; LTTng goes on recording for the next start, until `cmwatch agent --cleanup`");
    log_.drain();
    return stopped;
  }

  const Config& config_;
  const StateDirectory& state_;
  Supervisor* const supervisor_;
  const int stop_signal_;
  const bool private_daemon_;
  std::atomic<bool> ready_{false};
  std::atomic<Nanos> last_turn_{monotonic_now()};
  Nanos last_textfile_ = 0;
  bool textfile_failing_ = false;

  LogWriter log_{config_.log_format};
  DiskWorker disk_;
  Monitor monitor_{config_, log_};
  FactKeeper facts_{state_.path(), monitor_, log_};
  Recording recording_{state_.traces(), config_.recording_max_mib << 20, config_.recording_max_age};
  LttngSource lttng_{lttng_options(), disk_, recording_, lttng_sinks()};
  std::optional<IncidentRecorder> incidents_{std::in_place, config_, state_, monitor_, lttng_, recording_, log_};
  HostSources host_{config_, state_.run(), disk_, monitor_, log_};
  UniqueFd presence_;
  std::list<StatusServer> pages_;
  std::optional<HttpServer> http_;
};

}  // namespace

void serve(AgentResources resources) {
  Supervisor* supervisor = resources.supervisor;
  LiveAgent agent(std::move(resources));
  if (agent.run()) return;
  if (supervisor != nullptr) supervisor->stop();
  _exit(0);
}

}  // namespace cmwatch
