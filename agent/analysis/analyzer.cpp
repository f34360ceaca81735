#include "agent/analysis/analyzer.h"

#include "agent/analysis/cm/application_tracker.h"
#include "agent/analysis/cm/kernel_tracker.h"
#include "agent/analysis/cm/send_tracker.h"
#include "agent/analysis/coverage.h"
#include "agent/analysis/fault_book.h"
#include "agent/analysis/log/log_tracker.h"
#include "agent/analysis/qp/qp_tracker.h"
#include "probes/events/text.h"
#include "probes/events/time_text.h"

namespace cmwatch {
namespace {

constexpr const char* kRestarted = "the host was restarted";
constexpr Nanos kSweepPeriod = kSecond / 2;
constexpr Nanos kLongestDisorder = 60 * kSecond;
constexpr Nanos kOwnerWait = 3 * kSecond;
// After a restart, a destroy that still hangs has shown itself again by now.
constexpr Nanos kHangsReturn = 25 * kSecond;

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
  Parts(AnalysisOptions options, Observer& observer) : ledger_(std::move(options), observer) {
    ledger_.writer().learn_use_from([this](const Name& device) { return ports_.is_unused(device); });
  }

  void consume(const Event& event) {
    ledger_.enter(event);
    ledger_.writer().leave();
    if (keeps_time(event)) fire_timers(event);
    ledger_.writer().enter(event);
    if (event.from_application()) {
      applications_.consume(event);
    } else {
      consume_from_host(event);
    }
    ledger_.writer().leave();
    advance(event);
    if (keeps_time(event) && (!event.from_application() || !qps_.hears_kernel())) qps_.advance(event.time);
    for (const Fact& state : ledger_.writer().take_opened()) name_users(state);
    book_.review();
  }

  void resume(std::vector<Fact> facts, Nanos stored, bool same_boot) {
    for (Fact& fact : facts) {
      // The numbers of this run's destroys begin again.
      if (fact.open && is_hang_state(fact.kind)) fact.value = -std::abs(fact.value);
      ledger_.facts().restore(std::move(fact));
    }
    if (same_boot) ledger_.writer().resume_after(stored);
    book_.resume(stored);
    if (!same_boot) ledger_.facts().close([](const Fact& /*fact*/) { return true; }, stored, kRestarted);
    hangs_return_by_ = 0;
  }

  FactStore& facts() { return ledger_.facts(); }

  void finish() {
    applications_.advance();
    devices_.release_findings(kLatestTime);
    sends_.finish();
    destroys_.finish();
    qps_.finish();
    logs_.finish();
    count_deaths(kLatestTime);
    note_sight();
    book_.finish(false);
    finished_ = true;
  }

  bool waits_for_time() const {
    return kernel_.waits_for_time() || applications_.waits_for_time() || destroys_.waits_for_time() ||
           devices_.waits_for_time() || ports_.waits_for_time() || sends_.waits_for_time() || qps_.waits_for_time() ||
           book_.waits_for_time();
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
    book_.describe(snapshot);
    ports_.describe(snapshot);
    sends_.describe(snapshot);
    qps_.describe(finished_, kernel_.hides_devices(), snapshot);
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
    if (const auto* listed = event.as<DeviceListed>()) name_device(listed->index, device_name_of(event));
    if ((topics & topic::qp) != 0) qps_.consume(event);
    if (const auto* move = event.as<QpMoved>(); move != nullptr && move->remote != 0)
      ports_.note_use(ledger_.known_devices().name_of(move->device_index));
    if ((topics & topic::id) != 0) kernel_.consume(event);
    if ((topics & topic::destroy) != 0) destroys_.consume(event);
    if ((topics & topic::device) != 0) devices_.consume(event);
    if ((topics & topic::port) != 0) ports_.consume(event);
    if ((topics & topic::send) != 0) sends_.consume(event);
    if ((topics & topic::log) != 0) logs_.consume(event);
    handle<topic::host>(
        event, [&](const Coverage& state) { coverage(event, state); }, [&](const Loss& lost) { loss(lost); },
        [&](const Booted& boot) { booted(boot); }, [&](const ProcessEnded& ended) { process_ended(event, ended); },
        [&](const Malformed&) { ledger_.anomaly(Anomaly::bad_value); },
        [&](const ProcessExited&) {
          applications_.process_exited(event);
          destroys_.process_exited(event);
        });
  }

  // The one place that knows who keeps a device's name.
  void name_device(std::uint32_t index, const Name& device) {
    const auto before = ledger_.known_devices().name_index(index, device);
    if (!before) return;
    ledger_.labels().device(device);
    ids_.rename_device(*before, device);
    devices_.renamed(*before);
    ports_.rename_device(*before, device);
    ledger_.facts().rename_device(*before, device);
  }

  // A connection names no port, and one that is established does not need the CM's messages.
  void name_users(const Fact& state) {
    const bool of_messages = state.kind == FactKind::qp1_error || state.kind == FactKind::sends_stuck;
    if (is_hang_state(state.kind) || state.kind == FactKind::firmware_reported || state.grade == Grade::claimed) return;
    if (state.port != 0 && ports_.has_several_ports(state.device)) return;
    constexpr std::size_t kMaxNamed = 256;
    std::set<std::pair<Owner, Address>> named;
    qps_.list([&](const ConnectionRow& row) {
      const bool waits = row.state == IdState::connecting || row.state == IdState::disconnecting;
      if (row.subject.device != state.device || (of_messages && !waits) || named.size() >= kMaxNamed) return;
      // Only loss is located by the peers.
      const Address peer = state.kind == FactKind::packets_lost ? row.subject.destination.host() : Address();
      if (!named.emplace(row.subject.owner, peer).second) return;
      Fact fact = ledger_.writer().about(FactKind::uses_device, row.subject);
      fact.detail = state.kind;
      fact.service = 0;
      ledger_.writer().state(std::move(fact));
    });
  }

  void process_ended(const Event& event, const ProcessEnded& ended) {
    Fact fact = ledger_.writer().about(FactKind::process_ended, owned_connection_of(event));
    fact.status = ended.status;
    fact.detail = ended.by;
    ledger_.writer().state(std::move(fact));
    if (ended.status != 0 && ended.by != KilledBy::launcher && ledger_.admits(owned_connection_of(event)))
      deaths_.push_back({event.pid, event.time});
  }

  // The counter that shows a failure of its own may be read a little after its end.
  void count_deaths(Nanos now) {
    for (; !deaths_.empty() && now - deaths_.front().second >= kOwnerWait; deaths_.pop_front()) {
      const bool was_victim = std::ranges::any_of(ledger_.facts().current(), [&](const Fact& fact) {
        return fact.owner.pid == deaths_.front().first &&
               (fact.finding == FindingKind::qp_failed || fact.lost_device());
      });
      if (!was_victim) ledger_.metrics().add(Metric::process_deaths, {});
    }
  }

  void note_sight() {
    const int bits =
        (ledger_.authority().now(Source::tracefs) ? sight::kConnections : 0) | (qps_.sees_failures() ? sight::kQps : 0);
    const Nanos now = std::max(latest_, watch_.last);
    if (watch_.kind == FactKind::watched) {
      watch_.last = now;
      ledger_.writer().state(watch_);
      if (bits == watch_.status && boot_id_.empty() == (watch_.value == 0)) return;
    }
    watch_ = {.kind = FactKind::watched,
              .status = bits,
              .value = boot_id_.empty() ? 0 : 1,
              .begin = now,
              .known = now,
              .last = now};
    ledger_.writer().state(watch_);
  }

  bool is_in_use(const Name& device) {
    bool used = qps_.has_connected_qps(device);
    ids_.registry().for_each(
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
        if (event.time < std::exchange(host_time_, event.time) - kLongestDisorder && boot_id_.empty())
          start_afresh(true);
      }
      sends_.advance(event.time);
      destroys_.count_due(event.time);
    }
    if (!event.from_application() || !ledger_.authority().now(Source::tracefs) || event.time > latest_)
      book_.advance(event.time);
    latest_ = std::max(latest_, event.time);
  }

  void booted(const Booted& boot) {
    const std::string before = std::exchange(boot_id_, boot.boot_id.text());
    if (before == boot.boot_id) return;
    if (!before.empty()) start_afresh(false);
    Fact fact = ledger_.writer().about(FactKind::booted, {});
    fact.begin -= boot.uptime;
    ports_.booted(fact.begin);
    ledger_.writer().state(std::move(fact));
  }

  void start_afresh(bool clock_restarts) {
    qps_.clear();
    destroys_.clear();
    ledger_.facts().close([](const Fact& /*fact*/) { return true; }, watch_.last, kRestarted);
    book_.finish(true);
    ledger_.facts().next_boot(clock_restarts);
    watch_ = {};
    latest_ = ledger_.time();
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
      count_deaths(event.time);
      if (hangs_return_by_ == 0) hangs_return_by_ = event.time + kHangsReturn;
      if (event.time >= hangs_return_by_) {
        hangs_return_by_ = kLatestTime;
        destroys_.close_unknown_hangs();
      }
    }
    note_sight();
    destroys_.advance(applications);
    devices_.release_findings(event.time - kOwnerWait);
  }

  void coverage(const Event& event, const Coverage& state) {
    const Source source = state.source;
    const bool flipped = ledger_.authority().update(event.time, state);
    note_sight();
    if (!flipped) return;
    if (source == Source::tracefs && !state.up) distrust_kernel();
    if (source == Source::kprobe && !state.up) destroys_.probe_stopped();
    bool& complained = complained_[static_cast<std::size_t>(source)];
    if (ledger_.replaying() || (state.up ? !complained : state.why_down.empty())) return;
    // Without RDMA there is nothing for the kernel's sources to miss.
    if (source != Source::lttng && ledger_.known_devices().present().empty() && !ledger_.authority().ever(source))
      return;
    complained = !state.up;
    ledger_.notify({}, {.kind = state.up ? FindingKind::source_up : FindingKind::source_down,
                        .about = std::string(name(source)),
                        .cause = std::string(name(source)),
                        .reason = state.up ? "events flow again" : printable(state.why_down, 512)});
  }

  void loss(const Loss& lost) {
    if (lost.source == Source::tracefs) distrust_kernel();
    if (lost.source == Source::kprobe) destroys_.distrust();
    if (lost.source == Source::tracefs || lost.source == Source::kprobe) watch_ = {};
    if (ledger_.replaying()) return;
    const bool known = lost.events > 0;
    ledger_.metrics().add(known ? Metric::events_lost : Metric::source_gaps, {lost.source},
                          known ? static_cast<double>(lost.events) : 1);
    // A reload of the RDMA modules is one gap to an operator, and one for each module and source to us.
    if (!known && (lost.source == Source::tracefs || lost.source == Source::kprobe)) {
      if (gap_told_ && ledger_.time() - *gap_told_ < 10 * kSecond) return;
      gap_told_ = ledger_.time();
    }
    ledger_.notify({}, {.kind = FindingKind::events_lost,
                        .about = (known ? counted(static_cast<std::uint64_t>(lost.events), "event") : "events") +
                                 " lost from " + std::string(name(lost.source)),
                        .cause = std::string(name(lost.source)),
                        .reason = printable(lost.why, 512)});
  }

  Ledger ledger_;
  std::optional<Nanos> gap_told_;
  FaultBook book_{ledger_};
  KernelIds ids_{ledger_};
  DestroyTracker destroys_{ledger_};
  DeviceTracker devices_{ledger_};
  PortTracker ports_{ledger_, [this](const Name& device) { return is_in_use(device); }};
  KernelTracker kernel_{ledger_, ids_, destroys_, devices_};
  SendTracker sends_{ledger_, ids_, ports_};
  QpTracker qps_{ledger_, ids_, devices_};
  ApplicationTracker applications_{ledger_, destroys_, devices_, ports_};
  LogTracker logs_{ledger_};
  std::string boot_id_;
  Nanos host_time_ = 0;
  std::deque<std::pair<std::uint32_t, Nanos>> deaths_;
  Nanos latest_ = 0;
  Nanos hangs_return_by_ = kLatestTime;
  Fact watch_{};  // what could be seen, since it last changed
  std::array<Nanos, 2> swept_{};
  std::array<bool, kNames<Source>.size()> complained_{};
  bool finished_ = false;
};

Analyzer::Analyzer(AnalysisOptions options, Observer& observer)
    : parts_(std::make_unique<Parts>(std::move(options), observer)) {}
Analyzer::~Analyzer() = default;

void Analyzer::consume(const Event& event) { parts_->consume(event); }
void Analyzer::resume(std::vector<Fact> facts, Nanos stored, bool same_boot) {
  parts_->resume(std::move(facts), stored, same_boot);
}
const FactStore& Analyzer::facts() const { return parts_->facts(); }
void Analyzer::at_line(std::uint64_t line) { parts_->facts().at_line(line); }
void Analyzer::finish() { parts_->finish(); }
bool Analyzer::waits_for_time() const { return parts_->waits_for_time(); }
bool Analyzer::sees_destroys() const { return parts_->sees_destroys(); }
Snapshot Analyzer::snapshot() const { return parts_->snapshot(); }
void Analyzer::list(const RowSink& sink) const { parts_->list(sink); }

}  // namespace cmwatch
