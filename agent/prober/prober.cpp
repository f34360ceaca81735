#include "agent/prober/prober.h"

#include <sys/prctl.h>
#include <systemd/sd-daemon.h>

#include <atomic>

#include "agent/prober/failures.h"
#include "agent/prober/pages.h"
#include "agent/prober/probe_query.h"
#include "probes/common/clock.h"

namespace cmwatch::prober {
namespace {

constexpr Nanos kLoopStall = 30 * kSecond;
constexpr Nanos kNotifyPeriod = kSecond;

class Routes {
 public:
  Routes(const ProberConfig& config, Service& service) : config_(config), service_(service) {}

  std::vector<HttpRoute> table() {
    const auto healthy = [this] { return monotonic_now() - service_.state().last_turn < kLoopStall; };
    const auto ready = [this] { return service_.state().has_engine && !service_.state().jammed; };
    return {{"/probe", true, [this](const HttpRequest& request) { return answer(request); }},
            metrics_route([this] { return own_metrics(service_.state(), refused_); }),
            check_route("/healthz", healthy, "not healthy"),
            check_route("/readyz", ready, "not ready")};
  }

 private:
  HttpReply answer(const HttpRequest& request) {
    try {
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
  }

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

void serve(const ProberConfig& config, std::optional<HttpServer> http, int stop,
           const std::function<void(const std::string&)>& note) {
  prctl(PR_SET_NAME, kProberName.data());
  Service service({static_cast<std::uint16_t>(config.port), config.max_answers, note});
  Routes routes(config, service);
  std::optional<HttpServer> server = std::move(http);
  // The server waits for its requests, so however this ends, their probes must end first.
  const auto close = [](Service* running) { running->close(); };
  const std::unique_ptr<Service, decltype(close)> closer(&service, close);
  if (server) server->start(routes.table());

  sd_notify(0, "READY=1");
  note(server ? "probing on request; metrics on " + server->url() : "making no probes");
  for (Nanos notified = 0; service.turn(stop);) {
    if (monotonic_now() - notified < kNotifyPeriod) continue;
    notified = monotonic_now();
    sd_notify(0, "WATCHDOG=1");
  }
  sd_notify(0, "STOPPING=1");
}

}  // namespace cmwatch::prober
