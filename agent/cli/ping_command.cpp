// cmwatch ping: probes every host at once, each so many times.
#include "agent/cli/commands.h"
#include "agent/cli/engine_loop.h"
#include "agent/cli/ping_report.h"
#include "agent/prober/probe_runner.h"
#include "probes/common/clock.h"

namespace cmwatch {
namespace {

// Linux 7.3 holds back a port's CM requests once 128 are unanswered, whoever makes them.
constexpr int kMaxUnderWay = 64;
// The CM repeats a lost request after about 5 s.
constexpr Nanos kReachPatience = 9500 * kMillisecond;

prober::Probe probe_of(const PingArguments& arguments, const PingTarget& target, bool is_first) {
  // A host that has only an agent has no listener, and its kernel's reject shows that the path works.
  const bool only_reaches = !target.device.empty() && !arguments.size;
  return {.host = target.address,
          .port = static_cast<std::uint16_t>(arguments.port),
          .source = arguments.source.empty() ? target.source : arguments.source,
          .module = only_reaches     ? prober::Module::reach
                    : arguments.size ? prober::Module::echo
                                     : prober::Module::greet,
          // Only a full packet shows an MTU black hole, and one for each host is enough.
          .size = static_cast<std::size_t>(arguments.size.value_or(is_first ? prober::kFullSize : 0)),
          .timeout = !target.device.empty() && !arguments.cm_retries ? arguments.timeout.value_or(kReachPatience)
                                                                     : arguments.timeout,
          .cm_retries = arguments.cm_retries};
}

bool ping(const PingArguments& arguments) {
  const PingPlan plan = plan_ping(arguments);
  EngineLoop loop;
  prober::ProbeRunner runner(loop.engine());
  const bool as_text = arguments.format == "text";
  PingText text(arguments, plan);
  prober::Tally total;
  std::vector<prober::Tally> tallies(plan.targets.size());
  std::vector<int> started(plan.targets.size());
  int under_way = 0;
  const Nanos began = monotonic_now();

  while (true) {
    for (std::size_t host = 0; host < tallies.size(); ++host) {
      const auto done = [&, host](const prober::ProbeResult& result) {
        tallies[host].add(result);
        total.add(result);
        --under_way;
        if (as_text) text.print_result(plan.targets[host], result, tallies[host], total);
      };
      for (; started[host] < std::min(arguments.count, tallies[host].finished + arguments.parallel); ++started[host]) {
        if (plan.is_from_agents && under_way >= kMaxUnderWay) break;
        ++under_way;
        runner.start(probe_of(arguments, plan.targets[host], started[host] == 0), done);
      }
    }
    if (runner.idle()) break;
    const auto events = loop.next(prober::ProbeRunner::kCheckPeriod / kMillisecond);
    if (!events) break;
    for (const engine::Event& event : *events) runner.handle(event);
    runner.give_up_on_overdue();
  }

  const Nanos took = monotonic_now() - began;
  as_text ? text.print_summary(tallies, total, took) : print_ping_json(arguments, plan, tallies, took);
  return runner.idle() && total.failed == 0 && plan.untested.empty();
}

}  // namespace

int run_ping(const PingArguments& arguments) {
  try {
    return ping(arguments) ? kExitDone : kExitFailed;
  } catch (const std::invalid_argument& error) {
    throw UsageError(error.what());
  }
}

}  // namespace cmwatch
