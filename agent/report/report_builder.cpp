#include "agent/report/report_builder.h"

#include <algorithm>

#include "agent/analysis/analyzer.h"
#include "agent/analysis/selection.h"
#include "agent/facts/fleet_facts.h"
#include "agent/judge/rules.h"
#include "agent/report/attempt_pairs.h"
#include "agent/report/chronology.h"
#include "agent/report/distributions.h"
#include "agent/report/finding_groups.h"
#include "agent/report/timelines.h"
#include "agent/report/verdicts.h"
#include "probes/events/recent_map.h"
#include "probes/events/text.h"
#include "probes/events/time_text.h"

namespace cmwatch {
namespace {

constexpr std::size_t kMaxHosts = 65'536;
constexpr std::size_t kMaxPeers = 50'000;
constexpr std::size_t kMaxStuckTracked = 20'000;
// An analyzer takes as much memory as 80 events. Past so many hosts, one with few events gets its analyzer at the end.
constexpr std::size_t kManyHosts = 2048;
constexpr std::size_t kFewEvents = 32;
constexpr std::size_t kStuckListed = 200;
constexpr std::size_t kSlowestListed = 20;
constexpr std::size_t kPeersListed = 10;

bool is_longer(const Span& a, const Span& b) { return a.duration() > b.duration(); }

template <typename Item, typename Before>
void keep_first(std::vector<Item>& items, std::size_t count, Before before) {
  std::stable_sort(items.begin(), items.end(), before);
  items.resize(std::min(items.size(), count));
}

void warn_of_clocks(std::map<Name, Nanos> corrected, Report& report) {
  std::erase_if(corrected, [](const auto& item) { return std::abs(item.second) < rules::kClockSkew; });
  if (corrected.empty()) return;
  const auto& [host, ahead] = *corrected.begin();
  report.warnings.push_back("The clock of " + host.text() + " is " + format_duration(std::abs(ahead)) +
                            (ahead > 0 ? " ahead" : " behind") + ", going by its connections" +
                            (corrected.size() > 1 ? ", and " + counted(corrected.size() - 1, "more clock") +
                                                        (corrected.size() > 2 ? " are" : " is") + " off too"
                                                  : "") +
                            ". The faults' times are corrected for that.");
}

AnalysisOptions options_of(const std::string& host, AnalysisOptions options) {
  options.host = host;
  options.seed = std::hash<std::string>()(host);
  options.facts = {.current = 65'536,
                   .troubles = 262'144,
                   .successes = 65'536,
                   .listed_qps = 1'048'576,
                   .listed_of_process = 65'536};
  return options;
}

}  // namespace

struct ReportBuilder::Shared {
  explicit Shared(const AnalysisOptions& options) : timelines(options.filter) {}

  // Dates and times since boot cannot share an axis.
  ActivityBin& activity_at(Nanos time) { return (is_calendar_time(time) ? dated : since_boot).at(time); }

  void count_peer(std::string_view peer, bool failed) {
    if (peer.empty()) return;
    auto at = peers.find(peer);
    if (at == peers.end()) at = peers.try_emplace(std::string(peers.size() < kMaxPeers ? peer : "other")).first;
    ++at->second.attempts;
    at->second.failures += failed ? 1 : 0;
  }

  void offer_slow(const std::string& host, const Attempt& attempt) {
    // A failure known only from the kernel log has no duration.
    const Nanos duration = attempt.begin == 0 ? 0 : attempt.end - attempt.begin;
    if (duration <= (report.slowest.size() < kSlowestListed ? 0 : report.slowest.back().duration())) return;
    report.slowest.push_back({host, attempt.subject, std::string(name(attempt.outcome)), attempt.begin, attempt.end});
    keep_first(report.slowest, kSlowestListed, is_longer);
  }

  // Of a host that is known from its stored facts alone, for the part of the asked period that it watched.
  void add_stored_hosts(Nanos from, Nanos until) {
    std::map<std::string, HostReport> hosts;
    for (const Fact& fact : facts.stored()) {
      if (fact.kind != FactKind::watched) continue;
      HostReport& host = hosts.try_emplace(fact.host.text(), HostReport{fact.host.text(), fact.begin}).first->second;
      host.begin = std::min(host.begin, fact.begin);
      host.end = std::max({host.end, host.begin, fact.last});
    }
    for (const HostReport& host : report.hosts) hosts.erase(host.name);
    for (auto& [name, host] : hosts) {
      host.begin = std::clamp(from, host.begin, host.end);
      host.end = std::clamp(until, host.begin, host.end);
      report.hosts.push_back(std::move(host));
    }
  }

  void finish(const AnalysisOptions& options, Inquiry inquiry) {
    report.findings = std::exchange(findings, {}).worst_first();
    const auto [from, until] = inquiry.job_ran.value_or(std::pair(options.since, options.until));
    add_stored_hosts(from, until);
    if (facts.left_out() > 0)
      report.warnings.push_back("Left out " + counted(facts.left_out(), "fact") + " past the limit of " +
                                std::to_string(FleetFacts::kMaxStored) + ", failures last; narrow the period.");
    inquiry.skipped_input = inquiry.skipped_input || facts.left_out() > 0 || past_host_limit > 0;
    for (const std::string& host : inquiry.job ? inquiry.job->lost_hosts : std::vector<std::string>())
      facts.add_stored({.kind = FactKind::lost_by_scheduler, .host = printable(host)});
    const std::vector<const Fact*> all_facts =
        facts.prepare([&](const Fact& end) { return inquiry.has_stopped(end, options); });
    warn_of_clocks(facts.corrected(), report);
    add_verdicts(all_facts, options, inquiry, report);
    chronology.finish(all_facts, report);
    attempts.pair();
    report.joined = attempts.joined();
    report.clock_skew = attempts.clock_skew();
    report.activity = (dated.empty() ? since_boot : dated).summarize();
    for (const auto phase : all<Phase>()) {
      const auto& distribution = latency[static_cast<std::size_t>(phase)];
      if (!distribution.empty()) report.latency.push_back(distribution.summarize(phase));
    }
    for (auto& [key, span] : stuck) report.stuck.push_back(std::move(span));
    keep_first(report.stuck, kStuckListed, is_longer);
    for (const auto& [peer, totals] : peers) report.top_peers.push_back({peer, totals.attempts, totals.failures});
    keep_first(report.top_peers, kPeersListed, [](const PeerTotals& a, const PeerTotals& b) {
      return std::pair(a.failures, a.attempts) > std::pair(b.failures, b.attempts);
    });
    timelines.finish(report);
    if (past_host_limit == 0) return;
    report.warnings.push_back("Skipped " + counted(past_host_limit, "event") + " of hosts past the limit of " +
                              std::to_string(kMaxHosts) + "; narrow the input.");
  }

  Report report;
  std::uint64_t past_host_limit = 0;
  std::uint64_t lines = 0;  // of jobs' logs, that gave an event
  FindingGroups findings;
  AttemptPairs attempts;

  FleetFacts facts;
  Chronology chronology;
  Timelines timelines;
  ActivityCounter dated;
  ActivityCounter since_boot;
  std::array<LatencyDistribution, kNames<Phase>.size()> latency;
  std::map<std::string, PeerTotals, std::less<>> peers;
  std::map<std::pair<std::string_view, std::uint64_t>, Span> stuck;
};

class ReportBuilder::Host final : public Observer {
 public:
  Host(std::string name, const AnalysisOptions& options, Shared& shared, bool may_wait)
      : name_(std::move(name)), options_(options), shared_(shared) {
    if (!may_wait) start();
  }

  void consume(const Event& event) {
    if (!event.is<Coverage>() && event.time > 0) {
      begin_ = std::min(begin_, event.time);
      end_ = std::max(end_, event.time);
    }
    has_events_ = has_events_ || (!event.is<Coverage>() && !event.is<Tick>());
    const std::uint64_t line = event.origin == Origin::log ? ++shared_.lines : 0;
    if (!analyzer_ && waiting_.size() < kFewEvents) {
      // Its stream forgets the words when it reads on.
      Event& kept = waiting_.emplace_back(event, line).first;
      if (auto* sign = kept.payload.as<LoggedSign>()) sign->words = sign->words.text();
      return;
    }
    if (!analyzer_) start();
    analyze(event, line);
  }

  void finish() {
    if (!analyzer_) start();
    const auto analyzer = std::move(analyzer_);
    analyzer->finish();
    counted_stuck_ = {};
    if (!has_events_) return;
    Snapshot snapshot = analyzer->snapshot();
    shared_.facts.add(analyzer->facts());
    auto& notes = shared_.report.notes;
    for (const std::string& note : snapshot.notes) {
      if (std::find(notes.begin(), notes.end(), note) == notes.end()) notes.push_back(note);
    }
    HostReport& host = shared_.report.hosts.emplace_back(HostReport{name_, std::min(begin_, end_), end_});
    host.coverage.reserve(snapshot.metrics.family(Metric::coverage).size());
    for (const auto& [signal, level] : snapshot.metrics.family(Metric::coverage))
      host.coverage.push_back({signal.front(), static_cast<std::uint64_t>(level.value)});
    shared_.report.totals.add_values(snapshot.metrics);
    if (options_.keeps_metrics) host.metrics = std::make_shared<MetricSet>(std::move(snapshot.metrics));
  }

 private:
  void start() {
    analyzer_ = std::make_unique<Analyzer>(options_of(name_, options_), *this);
    for (const auto& [event, line] : std::exchange(waiting_, {})) analyze(event, line);
  }

  void analyze(const Event& event, std::uint64_t line) {
    if (line != 0) analyzer_->at_line(line);
    analyzer_->consume(event);
  }

  void on_finding(const Finding& finding) override {
    // These only say that something reported earlier is over.
    if (finding.kind == FindingKind::source_up || finding.kind == FindingKind::incident_end) return;
    shared_.findings.add(name_, finding);
    shared_.chronology.notice(name_, finding);
    if (finding.kind == FindingKind::destroy_timeout) shared_.activity_at(finding.time()).timeouts += finding.count();
  }

  void on_attempt(const Attempt& attempt) override {
    const bool failed = attempt.outcome != Outcome::established;
    ActivityBin& bin = shared_.activity_at(attempt.end);
    ++bin.attempts;
    bin.failures += failed ? 1 : 0;
    shared_.count_peer(attempt.subject.destination.host_text(), failed);
    shared_.offer_slow(name_, attempt);
    shared_.attempts.add(name_, attempt);
  }

  void on_latency(Phase phase, Nanos duration) override {
    shared_.latency[static_cast<std::size_t>(phase)].add(duration);
  }

  void on_stuck(std::uint64_t serial, const StuckDestroy& stuck, Nanos until) override {
    const decltype(shared_.stuck)::key_type key{name_, serial};
    const bool tracked = shared_.stuck.contains(key);
    const bool has_room = shared_.stuck.size() < kMaxStuckTracked;
    if (counted_stuck_.find(serial) == nullptr) {
      counted_stuck_.put(serial, true);
      if (!tracked) ++shared_.report.stuck_by_state[stuck.prior_state];
    }
    if (tracked || has_room) shared_.stuck[key] = {name_, stuck.subject, "stuck", stuck.since, until};
  }

  void on_step(std::uint64_t serial, const Subject& subject, Nanos time, std::string_view what) override {
    shared_.timelines.add(name_, serial, subject, time, what);
  }

  std::string name_;
  const AnalysisOptions& options_;
  Shared& shared_;
  std::vector<std::pair<Event, std::uint64_t>> waiting_;
  std::unique_ptr<Analyzer> analyzer_;
  Nanos begin_ = kLatestTime;
  Nanos end_ = 0;
  RecentMap<std::uint64_t, bool, 65'536> counted_stuck_;
  bool has_events_ = false;
};

ReportBuilder::ReportBuilder(AnalysisOptions options)
    : options_(std::move(options)), shared_(std::make_unique<Shared>(options_)) {}

ReportBuilder::~ReportBuilder() = default;

void ReportBuilder::consume(std::string_view host, const Event& event) {
  auto at = hosts_.find(host);
  if (at == hosts_.end()) {
    if (hosts_.size() >= kMaxHosts) {
      ++shared_->past_host_limit;
      return;
    }
    at = hosts_.emplace(host, std::make_unique<Host>(printable(host), options_, *shared_, hosts_.size() >= kManyHosts))
             .first;
  }
  at->second->consume(event);
}

void ReportBuilder::add(Fact fact) { shared_->facts.add_stored(std::move(fact)); }

std::vector<Address> ReportBuilder::unplaced_peers() const {
  std::vector<const Fact*> facts;
  for (const Fact& fact : shared_->facts.stored()) facts.push_back(&fact);
  const Placed placed(facts);
  std::set<Address> peers;
  for (const PlacedFact& at : placed.facts()) {
    if (sort_of(at->kind) != FactSort::failure || at->grade == Grade::claimed) continue;
    const auto is_new = [&](const Target& target) {
      return !target.port->host->is_placed() && target.port->address.may_have_an_agent() &&
             !peers.contains(target.port->address);
    };
    if (std::ranges::none_of(at.targets, is_new) || !is_selected(*at.fact, options_)) continue;
    for (const Target& target : at.targets) {
      if (is_new(target)) peers.insert(target.port->address);
    }
  }
  return {peers.begin(), peers.end()};
}

Report ReportBuilder::finish(const Inquiry& inquiry) {
  shared_->report.hosts.reserve(hosts_.size());
  for (auto& [name, host] : hosts_) host->finish();
  shared_->finish(options_, inquiry);
  return std::move(shared_->report);
}

}  // namespace cmwatch
