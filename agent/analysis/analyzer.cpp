#include "agent/analysis/analyzer.h"

#include "agent/analysis/coverage.h"
#include "agent/analysis/trackers/application_tracker.h"
#include "agent/analysis/trackers/kernel_tracker.h"
#include "agent/analysis/trackers/log_tracker.h"
#include "agent/analysis/trackers/qp_tracker.h"
#include "agent/analysis/trackers/send_tracker.h"
#include "probes/events/text.h"
#include "probes/events/time_text.h"

namespace cmwatch {
namespace {

constexpr Nanos kSweepPeriod = kSecond / 2;
constexpr Nanos kLongestDisorder = 60 * kSecond;
constexpr Nanos kOwnerWait = 3 * kSecond;

std::vector<PeerFailures> top_peers(const MetricSet& metrics) {
  constexpr std::size_t kShown = 10;
  std::map<std::string, std::uint64_t> totals;
  for (const auto& [peer, count] : metrics.sum_by(Metric::peer_failures, Label::peer))
    totals[peer] = static_cast<std::uint64_t>(count);
  return worst_peers(totals, kShown);
}

}  // namespace

class Analyzer::Parts {
 public:
  Parts(AnalysisOptions options, Observer& observer) : ledger_(std::move(options), observer) {}

  void consume(const Event& event) {
    ledger_.enter(event);
    if (keeps_time(event)) fire_timers(event);
    if (event.from_application()) {
      applications_.consume(event);
    } else {
      consume_from_host(event);
    }
    advance(event);
    if (keeps_time(event) && (!event.from_application() || !qps_.hears_kernel())) qps_.advance(event.time);
  }

  void finish() {
    applications_.advance();
    devices_.release_findings(kLatestTime);
    destroys_.finish();
    qps_.finish();
    logs_.finish();
    diagnosis_.finish();
    finished_ = true;
  }

  bool waits_for_time() const {
    return kernel_.waits_for_time() || applications_.waits_for_time() || destroys_.waits_for_time() ||
           devices_.waits_for_time() || ports_.waits_for_time() || sends_.waits_for_time() || qps_.waits_for_time() ||
           diagnosis_.waits_for_time();
  }

  bool sees_destroys() const { return destroy_coverage(ledger_.authority(), false) > 0; }

  Snapshot snapshot() const {
    Snapshot snapshot{.time = std::max(swept_[0], swept_[1]), .metrics = ledger_.metrics()};
    describe_coverage(
        ledger_,
        {.whole_input = finished_, .ports_listed = ports_.any_listed(), .devices_hidden = kernel_.hides_devices()},
        snapshot);
    if (ledger_.authority().now(Source::tracefs)) {
      kernel_.describe(snapshot);
    } else if (finished_ || ledger_.authority().now(Source::lttng)) {
      applications_.describe(snapshot);
    }
    diagnosis_.describe(snapshot);
    ports_.describe(snapshot);
    sends_.describe(snapshot);
    qps_.describe(finished_, snapshot);
    destroys_.describe(snapshot);
    devices_.describe(snapshot);
    snapshot.top_peers = top_peers(snapshot.metrics);
    return snapshot;
  }

  void list(const RowSink& sink) const {
    qps_.list(sink);
    if (!ledger_.authority().now(Source::tracefs) && ledger_.authority().now(Source::lttng)) applications_.list(sink);
  }

 private:
  void consume_from_host(const Event& event) {
    const unsigned topics = topics_of(event.kind());
    if ((topics & topic::qp) != 0) qps_.consume(event);
    if ((topics & topic::id) != 0) kernel_.consume(event);
    if ((topics & topic::destroy) != 0) destroys_.consume(event);
    if ((topics & topic::device) != 0) devices_.consume(event);
    if ((topics & topic::port) != 0) ports_.consume(event);
    if ((topics & topic::send) != 0) sends_.consume(event);
    if ((topics & topic::log) != 0) logs_.consume(event);
    handle<topic::host>(
        event, [&](const Coverage& state) { coverage(event, state); }, [&](const Loss& lost) { loss(lost); },
        [&](const Booted& boot) { booted(event, boot); },
        [&](const Malformed&) { ledger_.anomaly(Anomaly::bad_value); },
        [&](const ProcessExited&) {
          applications_.process_exited(event);
          destroys_.process_exited(event);
        });
  }

  // A connection names no port, and one that is established does not need the CM's messages.
  void name_users(Fault& fault) const {
    if (fault.port != 0 && ports_.has_several_ports(fault.device)) return;
    const bool hits_all = fault.cause == FaultCause::port_down || fault.cause == FaultCause::device_fatal;
    qps_.list([&](const ConnectionRow& row) {
      const bool waits = row.state == IdState::connecting || row.state == IdState::disconnecting;
      if (row.subject.device == fault.device && (hits_all || waits) && ledger_.selects(row.subject))
        fault.add_owner(row.subject, 0);
    });
  }

  bool is_in_use(const std::string& device) {
    bool used = qps_.has_ready_qps(device);
    kernel_.ids().for_each(
        [&](const KernelId& id) { used = used || (id.state != IdState::closed && id.subject.device == device); });
    return used;
  }

  static bool keeps_time(const Event& event) {
    return event.origin <= Origin::kmsg || event.origin == Origin::log || event.is<Tick>();
  }

  void fire_timers(const Event& event) {
    if (!event.from_application()) {
      // Times since boot start again in a log of several boots.
      if (event.time != 0 && !is_calendar_time(event.time) && !event.is<Tick>()) {
        if (event.time < std::exchange(host_time_, event.time) - kLongestDisorder && boot_id_.empty()) start_afresh();
      }
      sends_.advance(event.time);
      destroys_.count_due(event.time);
    }
    diagnosis_.advance(event.time);
  }

  void booted(const Event& event, const Booted& boot) {
    const std::string before = std::exchange(boot_id_, boot.boot_id);
    if (before == boot.boot_id) return;
    if (!before.empty()) start_afresh();
    ledger_.observer().on_boot(event.time - boot.uptime, !before.empty());
  }

  void start_afresh() {
    qps_.clear();
    destroys_.clear();
    diagnosis_.start_afresh();
    kernel_.clear();
    applications_.clear();
    sends_.clear();
    ports_.clear();
  }

  void distrust_kernel() {
    kernel_.distrust();
    sends_.distrust();
    destroys_.distrust();
  }

  // The kernel's events and the applications' lag by different amounts, so each moves only its own view's time.
  void advance(const Event& event) {
    const bool applications = event.from_application();
    if (!keeps_time(event) || event.is<SendGivenUp>()) return;  // that attempt is about to end, not stalled
    Nanos& swept = swept_[applications ? 1 : 0];
    if (std::abs(event.time - swept) < kSweepPeriod && !event.is<Tick>()) return;
    swept = event.time;
    if (applications) {
      applications_.advance();
    } else {
      kernel_.advance();
      ports_.advance();
    }
    destroys_.advance(applications);
    devices_.release_findings(event.time - kOwnerWait);
  }

  void coverage(const Event& event, const Coverage& state) {
    const Source source = state.source;
    if (!ledger_.authority().update(event.time, state)) return;
    if (source == Source::tracefs && !state.up) distrust_kernel();
    if (source == Source::kprobe && !state.up) destroys_.probe_stopped();
    bool& complained = complained_[static_cast<std::size_t>(source)];
    if (ledger_.replaying() || (state.up ? !complained : state.why_down.empty())) return;
    // Without RDMA there is nothing for the kernel's sources to miss.
    if (source != Source::lttng && ledger_.known_devices().present().empty() && !ledger_.authority().ever(source))
      return;
    complained = !state.up;
    ledger_.report({.kind = state.up ? FindingKind::source_up : FindingKind::source_down,
                    .about = std::string(name(source)),
                    .cause = std::string(name(source)),
                    .reason = state.up ? "events flow again" : printable(state.why_down, 512)});
  }

  void loss(const Loss& lost) {
    if (lost.source == Source::tracefs) distrust_kernel();
    if (lost.source == Source::kprobe) destroys_.distrust();
    if (ledger_.replaying()) return;
    const bool known = lost.events > 0;
    ledger_.metrics().add(known ? Metric::events_lost : Metric::source_gaps, {lost.source},
                          known ? static_cast<double>(lost.events) : 1);
    ledger_.report({.kind = FindingKind::events_lost,
                    .about = (known ? counted(static_cast<std::uint64_t>(lost.events), "event") : "events") +
                             " lost from " + std::string(name(lost.source)),
                    .cause = std::string(name(lost.source)),
                    .reason = printable(lost.why, 512)});
  }

  Ledger ledger_;
  Diagnosis diagnosis_{ledger_, [this](Fault& fault) { name_users(fault); }};
  DestroyTracker destroys_{ledger_, diagnosis_};
  DeviceTracker devices_{ledger_, diagnosis_};
  PortTracker ports_{ledger_, diagnosis_, [this](const std::string& device) { return is_in_use(device); }};
  KernelTracker kernel_{ledger_, diagnosis_, destroys_, devices_, ports_};
  SendTracker sends_{ledger_, diagnosis_, kernel_, ports_};
  QpTracker qps_{ledger_, diagnosis_, kernel_, devices_};
  ApplicationTracker applications_{ledger_, diagnosis_, destroys_, devices_, ports_};
  LogTracker logs_{ledger_, diagnosis_};
  std::string boot_id_;
  Nanos host_time_ = 0;
  std::array<Nanos, 2> swept_{};
  std::array<bool, kNames<Source>.size()> complained_{};
  bool finished_ = false;
};

Analyzer::Analyzer(AnalysisOptions options, Observer& observer)
    : parts_(std::make_unique<Parts>(std::move(options), observer)) {}
Analyzer::~Analyzer() = default;

void Analyzer::consume(const Event& event) { parts_->consume(event); }
void Analyzer::finish() { parts_->finish(); }
bool Analyzer::waits_for_time() const { return parts_->waits_for_time(); }
bool Analyzer::sees_destroys() const { return parts_->sees_destroys(); }
Snapshot Analyzer::snapshot() const { return parts_->snapshot(); }
void Analyzer::list(const RowSink& sink) const { parts_->list(sink); }

}  // namespace cmwatch
