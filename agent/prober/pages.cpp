#include "agent/prober/pages.h"

#include <fmt/core.h>
#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include <atomic>

#include "agent/prober/failures.h"
#include "agent/prober/probe_query.h"
#include "probes/common/clock.h"
#include "probes/events/address.h"
#include "probes/events/text.h"

namespace cmwatch::prober {
namespace {

using prometheus::MetricType;

constexpr Nanos kLoopStall = 30 * kSecond;

class Page {
 public:
  Page& family(const char* metric, MetricType type, const char* help) {
    families_.push_back({metric, help, type, {}});
    return *this;
  }

  Page& add(double value, std::initializer_list<std::pair<const char*, std::string_view>> labels = {}) {
    prometheus::ClientMetric& series = families_.back().metric.emplace_back();
    series.counter.value = series.gauge.value = value;
    for (const auto& [label, text] : labels) series.label.push_back({label, std::string(text)});
    return *this;
  }

  std::string render() {
    std::erase_if(families_, [](const prometheus::MetricFamily& each) { return each.metric.empty(); });
    return prometheus::TextSerializer().Serialize(families_);
  }

 private:
  std::vector<prometheus::MetricFamily> families_;
};

std::string probe_metrics(const ProbeResult& result, Nanos duration) {
  Page page;
  page.family("probe_success", MetricType::Gauge, "Whether the probe succeeded.").add(result.failure ? 0 : 1);
  page.family("probe_duration_seconds", MetricType::Gauge, "How long the whole probe took.").add(to_seconds(duration));
  page.family("probe_rdma_duration_seconds", MetricType::Gauge, "How long each phase took that got its answer.");
  for (std::size_t phase = 0; phase < kPhaseNames.size(); ++phase) {
    if (const auto time = result.times[phase]) page.add(to_seconds(*time), {{"phase", kPhaseNames[phase]}});
  }
  if (result.rounds > 0) {
    page.family("probe_rdma_echoes", MetricType::Gauge, "Small messages that came back.").add(result.rounds);
    page.family("probe_rdma_late_echoes", MetricType::Gauge, "Those that took as long as a lost packet does.")
        .add(result.late_rounds);
  }
  page.family("probe_rdma_failure", MetricType::Gauge, "Where and why the probe failed, and whose fault that is.");
  if (const auto& failure = result.failure) {
    page.add(1, {{"phase", phase_name(failure->phase)}, {"reason", failure->reason}, {"blame", failure->blame}});
  }
  return page.render();
}

// The same probe in words, for debug=true.
std::string probe_story(const Probe& probe, const ProbeResult& result, Nanos duration) {
  const engine::ConnectionInfo& info = result.info;
  std::string text = fmt::format("Probing {}, for at most {}\n", join_host_port(probe.host, std::to_string(probe.port)),
                                 format_duration(probe.timeout.value_or(0)));
  if (!info.device.empty())
    text += fmt::format("{} -> {} on {}\n", info.source, info.destination, printable(info.device));
  for (std::size_t phase = 0; phase < kPhaseNames.size(); ++phase) {
    if (const auto time = result.times[phase])
      text += fmt::format("{}: {}\n", kPhaseNames[phase], format_duration(*time));
  }
  if (result.reply_time) {
    text += fmt::format("A small message came back in {}. Large ones have {} bytes\n",
                        format_duration(*result.reply_time), std::min(info.inline_send, info.inline_receive));
  }
  if (result.rounds > 0) {
    text += fmt::format("Of {} more, {} took over {}, as a lost packet does\n", result.rounds, result.late_rounds,
                        format_duration(kLateEcho));
  }
  if (const auto& failure = result.failure) {
    text += fmt::format("Failed in {}: {}\nBlame: {}\n", phase_name(failure->phase), failure->message, failure->blame);
    if (!failure->next_check.empty()) text += "Next: " + failure->next_check + "\n";
  } else {
    text += result.established ? "Succeeded\n" : "Succeeded: the peer rejected the request, which is an answer\n";
  }
  return text + "\nMetrics that would have been returned:\n" + probe_metrics(result, duration);
}

std::string own_metrics(const ServiceState& state, std::uint64_t refused_probes) {
  Page page;
  page.family("cmwatch_prober_refused_probes_total", MetricType::Counter, "Probes that got 503, for want of room.")
      .add(refused_probes);
  page.family("cmwatch_prober_answers_total", MetricType::Counter, "Connections from other probers.")
      .add(state.answers.accepted, {{"outcome", "accepted"}})
      .add(state.answers.rejected, {{"outcome", "rejected"}});
  page.family("cmwatch_prober_answers_cut_off_total", MetricType::Counter, "Those that stayed or sent too much.")
      .add(state.answers.cut_off);
  page.family("cmwatch_prober_destroys_pending", MetricType::Gauge, "Ids that the kernel has not yet let go of.")
      .add(state.destroys_pending);
  return page.render();
}

class ProbeRequests {
 public:
  ProbeRequests(const ProberConfig& config, Service& service) : config_(config), service_(service) {}

  HttpReply answer(const HttpRequest& request) try {
    const ProbeQuery query = parse_query(request);
    const std::size_t others = running_++;
    const auto leave = [](std::atomic<std::size_t>* running) { --*running; };
    const std::unique_ptr<std::atomic<std::size_t>, decltype(leave)> place(&running_, leave);
    if (others >= config_.max_probes) return refuse("too many probes at once; see prober.max_probes");
    if (service_.state().jammed) return refuse("too many destroys are stuck; run `cmwatch status`");
    return run(query);
  } catch (const UsageError& error) {
    return {400, std::string(error.what()) + "\n"};
  }

  std::uint64_t refused() const { return refused_; }

 private:
  // No metrics: a probe that was not made says nothing about its path.
  HttpReply refuse(const std::string& why) {
    ++refused_;
    return {503, why + "\n"};
  }

  HttpReply run(const ProbeQuery& query) {
    const Nanos began = monotonic_now();
    std::optional<ProbeResult> result;
    if (const auto address = choose_address(query.probe, config_.allow)) {
      Probe probe = query.probe;
      probe.host = *address;
      probe.timeout = probe.timeout.value_or(0) - (monotonic_now() - began);
      // With next to no time, a healthy peer would look silent.
      const bool time_left = *probe.timeout > query.probe.timeout.value_or(0) / 2;
      result = time_left ? service_.probe(probe) : ProbeResult{.failure = slow_look_up()};
    } else {
      result = ProbeResult{.failure = unknown_name(address.error().message)};
    }
    if (!result) return refuse("the prober is stopping");
    const Nanos duration = monotonic_now() - began;
    if (query.debug) return {200, probe_story(query.probe, *result, duration)};
    return metrics_reply(probe_metrics(*result, duration));
  }

  const ProberConfig& config_;
  Service& service_;
  std::atomic<std::size_t> running_ = 0;
  std::atomic<std::uint64_t> refused_ = 0;
};

}  // namespace

std::vector<HttpRoute> routes(const ProberConfig& config, Service& service) {
  const auto requests = std::make_shared<ProbeRequests>(config, service);
  const auto healthy = [&service] { return monotonic_now() - service.state().last_turn < kLoopStall; };
  const auto ready = [&service] { return service.state().has_engine && !service.state().jammed; };
  return {{"/probe", true, [requests](const HttpRequest& request) { return requests->answer(request); }},
          metrics_route([requests, &service] { return own_metrics(service.state(), requests->refused()); }),
          check_route("/healthz", healthy, "not healthy"),
          check_route("/readyz", ready, "not ready")};
}

}  // namespace cmwatch::prober
