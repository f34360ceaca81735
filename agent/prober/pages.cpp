#include "agent/prober/pages.h"

#include <fmt/core.h>
#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include "probes/events/address.h"
#include "probes/events/text.h"

namespace cmwatch::prober {
namespace {

using prometheus::MetricType;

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

double seconds(Nanos time) { return static_cast<double>(time) / kSecond; }

}  // namespace

std::string probe_metrics(const ProbeResult& result, Nanos duration) {
  Page page;
  page.family("probe_success", MetricType::Gauge, "Whether the probe succeeded.").add(result.failure ? 0 : 1);
  page.family("probe_duration_seconds", MetricType::Gauge, "How long the whole probe took.").add(seconds(duration));
  page.family("probe_rdma_duration_seconds", MetricType::Gauge, "How long each phase took that got its answer.");
  for (std::size_t phase = 0; phase < kPhaseNames.size(); ++phase) {
    if (const auto time = result.times[phase]) page.add(seconds(*time), {{"phase", kPhaseNames[phase]}});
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

}  // namespace cmwatch::prober
