#include "agent/prober/probe_runner.h"

#include <algorithm>
#include <random>

#include "agent/prober/failures.h"
#include "agent/prober/local_link.h"
#include "probes/common/clock.h"
#include "probes/events/address.h"

namespace cmwatch::prober {
namespace {

// Sixteen bytes, which is what rdma_server receives.
constexpr std::string_view kGreeting = "cmwatch ping 1.\n";
constexpr std::uint32_t kSmallBuffers = 1024;
// From the handshake on, for a probe without a timeout.
constexpr Nanos kPatience = 10 * kSecond;
// Less than the kernel takes to give up on a disconnect, which would look like an answer to it.
constexpr Nanos kLongestEchoWait = 25 * kSecond;
constexpr Nanos kDisconnectWait = kSecond;
// So that an echo which is only late does not fail the probe.
constexpr Nanos kRoomForRound = 6 * kSecond;

// Different for each message, so that an old buffer does not pass for an echo.
std::string noise(std::size_t size, Nanos seed) {
  std::minstd_rand generator(static_cast<std::uint32_t>(seed));
  std::string bytes(size, '\0');
  std::ranges::generate(bytes, [&] { return static_cast<char>(generator()); });
  return bytes;
}

std::optional<Nanos> if_timed(engine::Duration time) {
  return time.count() > 0 ? std::optional(time.count()) : std::nullopt;
}

}  // namespace

void ProbeRunner::start(const Probe& probe, Done done) {
  const bool may_echo = probe.module == Module::echo || (probe.module == Module::greet && probe.size > 0);
  const std::uint32_t buffers = may_echo ? kFullSize : kSmallBuffers;
  const engine::Settings settings{.inline_send = buffers, .inline_receive = buffers, .queue_depth = 2};
  engine::Budget budget{.cm_retries = probe.cm_retries};
  if (probe.timeout) budget.timeout = engine::Duration(*probe.timeout);
  Running running{probe, std::move(done), monotonic_now()};
  running.connection = engine_.connect_from(probe.source, probe.host, probe.port, settings, budget);
  const std::uint64_t id = running.connection.id();
  running_.emplace(id, std::move(running));
}

void ProbeRunner::handle(const engine::Event& event) {
  const auto found = running_.find(event.id);
  if (found == running_.end()) return;
  Running& running = found->second;
  const Nanos now = monotonic_now();
  switch (event.type) {
    case engine::EventType::established:
      return running.on_established(now);
    case engine::EventType::message:
      return running.on_message(event.data, now);
    case engine::EventType::writable:  // an echo overtook the acknowledgements of earlier messages
      if (running.stage == Stage::waiting) running.connection.send(running.message);
      return;
    case engine::EventType::failed:
      running.on_failed(event);
      break;
    case engine::EventType::disconnected:
      running.on_disconnected(event, now);
      break;
    default:
      return;
  }
  running.finish();
  running_.erase(found);
}

void ProbeRunner::give_up_on_overdue() {
  const Nanos now = monotonic_now();
  if (now < next_check_) return;
  next_check_ = now + kCheckPeriod;
  for (auto entry = running_.begin(); entry != running_.end();) {
    Running& running = entry->second;
    if (running.stage == Stage::connecting || now < running.due || running.on_due(now)) {
      ++entry;
    } else {
      running.finish();
      entry = running_.erase(entry);
    }
  }
}

Nanos ProbeRunner::Running::deadline() const {
  return probe.timeout ? began + *probe.timeout : established + kPatience;
}

void ProbeRunner::Running::on_established(Nanos now) {
  result.established = true;
  result.time(Phase::handshake) = connection.info().handshake_time.count();
  established = now;
  if (probe.module == Module::reach || probe.module == Module::connect) return say_goodbye(now);
  send(std::string(kGreeting), now);
}

void ProbeRunner::Running::send(std::string next, Nanos now) {
  message = std::move(next);
  sent = now;
  stage = Stage::waiting;
  const Nanos left = deadline() - now;
  const Nanos kept_for_disconnect = std::min(kDisconnectWait, left / 2);
  due = now + (probe.module == Module::greet ? left : std::min(left - kept_for_disconnect, kLongestEchoWait));
  connection.send(message);
}

void ProbeRunner::Running::on_message(const std::string& data, Nanos now) {
  if (stage != Stage::waiting) return;
  if (large_bytes == 0) result.reply_time = now - sent;
  if (probe.module == Module::greet) {
    const engine::ConnectionInfo info = connection.info();
    // A large message would break the QP of a server that has not said that it takes one.
    if (data != message || std::min(info.inline_send, info.inline_receive) < kFullSize) return say_goodbye(now);
    probe.module = Module::echo;
  }
  if (data != message) {
    result.failure = wrong_echo(is_large());
    return say_goodbye(now);
  }
  if (result.time(Phase::echo)) {
    ++result.rounds;
    result.late_rounds += now - sent >= kLateEcho ? 1 : 0;
    return next_round(now);
  }
  if (large_bytes == probe.size) {
    result.time(Phase::echo) = now - established;
    return next_round(now);
  }
  const engine::ConnectionInfo info = connection.info();
  const auto size = std::min<std::size_t>({probe.size - large_bytes, info.inline_send, info.inline_receive});
  large_bytes += size;
  send(noise(size, now), now);
}

void ProbeRunner::Running::next_round(Nanos now) {
  if (result.rounds == probe.rounds || deadline() - now < kRoomForRound) return say_goodbye(now);
  send(noise(kGreeting.size(), now), now);
}

void ProbeRunner::Running::say_goodbye(Nanos now) {
  stage = Stage::saying_goodbye;
  due = probe.module == Module::greet ? now + probe.timeout.value_or(kPatience)
                                      : std::min(now + kDisconnectWait, deadline());
  connection.disconnect();
}

bool ProbeRunner::Running::on_due(Nanos now) {
  if (stage == Stage::giving_up) result.failure = echo_failure({is_large(), waited, true, nullptr});
  if (stage != Stage::waiting) return false;
  if (probe.module == Module::greet) {
    say_goodbye(now);
  } else {
    stage = Stage::giving_up;
    waited = now - sent;
    due = std::min(now + kDisconnectWait, deadline());
    connection.disconnect_now();
  }
  return true;
}

void ProbeRunner::Running::on_failed(const engine::Event& event) {
  if (event.failure == engine::Failure::address && !probe.source.empty() && event.status == -EADDRNOTAVAIL) {
    result.failure = no_source(probe.source);
    return;
  }
  const engine::ConnectionInfo info = connection.info();
  if (peer_answered(event)) result.time(Phase::handshake) = if_timed(info.handshake_time);
  if (!peer_answered(event) || probe.module != Module::reach) result.failure = setup_failure(event, info);
}

void ProbeRunner::Running::on_disconnected(const engine::Event& event, Nanos now) {
  const bool gave_up = stage == Stage::giving_up;
  if (probe.module == Module::greet) {
    if (event.failure != engine::Failure::none) result.failure = broken_connection(event);
  } else if (stage != Stage::saying_goodbye) {
    result.failure = echo_failure({is_large(), gave_up ? waited : now - sent, gave_up, &event});
  }
}

void ProbeRunner::Running::finish() {
  result.info = connection.info();
  result.time(Phase::addr) = if_timed(result.info.address_time);
  result.time(Phase::route) = if_timed(result.info.route_time);
  if (result.failure && is_silence(*result.failure)) {
    const std::string source = result.info.source.empty() ? probe.source : std::string(host_of(result.info.source));
    if (const auto interface = interface_that_is_down(source, std::string(host_of(result.info.destination)))) {
      result.failure = link_down(result.failure->phase, *interface);
    }
  }
  done(result);
}

}  // namespace cmwatch::prober
