#include "agent/prober/failures.h"

#include <infiniband/verbs.h>

#include <cerrno>

#include "agent/model/fault_catalog.h"
#include "probes/events/status.h"
#include "probes/events/text.h"

namespace cmwatch::prober {
namespace {

using Why = engine::Failure;

// A probe's failure has the blame of the judge's cause that it comes nearest to.
constexpr std::string_view as(FaultCause cause) { return name(blame_of(cause)); }
constexpr std::string_view kUnknown = as(FaultCause::unexplained);
// A shorter wait does not show that a message was lost.
constexpr Nanos kLongEnough = 500 * kMillisecond;

Phase phase_reached(const engine::ConnectionInfo& info) {
  if (info.address_time.count() == 0) return Phase::addr;
  return info.route_time.count() == 0 ? Phase::route : Phase::handshake;
}

Failure of_address(int status) {
  if (status == -ETIMEDOUT) return {Phase::addr, "no_neighbour", as(FaultCause::no_neighbour)};
  return {Phase::addr, "no_route", as(FaultCause::no_rdma_route)};
}

// Only InfiniBand asks anyone for a route.
Failure of_route(int status) {
  if (status == -ETIMEDOUT) return {Phase::route, "no_answer", as(FaultCause::path_queries)};
  return {Phase::route, "no_route", status == -ENODEV ? as(FaultCause::no_rdma_route) : kUnknown};
}

Failure of_reject(const engine::Event& event) {
  const RejectReason reason = reject_reason(event.status);
  if (reason == RejectReason::invalid_service_id) return {Phase::handshake, "no_listener", as(FaultCause::no_listener)};
  if (reason == RejectReason::consumer_defined || event.status == -ECONNRESET) {
    return {Phase::handshake, event.data.starts_with(kBusy) ? "busy" : "refused", as(FaultCause::refused)};
  }
  return {Phase::handshake, "rejected", kUnknown};
}

Failure classify(const engine::Event& event, Phase phase) {
  switch (event.failure) {
    case Why::address:
      return of_address(event.status);
    case Why::route:
      return of_route(event.status);
    case Why::rejected:
      return of_reject(event);
    case Why::unreachable:
    case Why::timed_out:
      return phase == Phase::route ? of_route(-ETIMEDOUT) : Failure{phase, "no_answer", as(FaultCause::silent)};
    case Why::device_removed:
      return {phase, "device_removed", as(FaultCause::device_fatal)};
    case Why::transfer:
      return {phase, "transfer_error", kUnknown};
    case Why::local:
    case Why::none:
      break;
  }
  // On iWARP, what becomes of the TCP connection can be an error of the call itself.
  if (event.status == -ECONNREFUSED) return {phase, "no_listener", as(FaultCause::no_listener)};
  if (phase == Phase::handshake && event.status == -ETIMEDOUT) return {phase, "no_answer", as(FaultCause::silent)};
  return local_failure(phase, -event.status, {});
}

Failure in_its_own_words(const engine::Event& event, Phase phase) {
  Failure failure = classify(event, phase);
  failure.phase = phase;
  failure.message = event.reason;
  failure.next_check = event.next_check;
  return failure;
}

}  // namespace

bool peer_answered(const engine::Event& failed) {
  return failed.failure == Why::rejected || (failed.failure == Why::local && failed.status == -ECONNREFUSED);
}

Failure setup_failure(const engine::Event& failed, const engine::ConnectionInfo& info) {
  return in_its_own_words(failed, phase_reached(info));
}

Failure broken_connection(const engine::Event& disconnected) { return in_its_own_words(disconnected, Phase::echo); }

// The disconnect is the control: its messages are small, and an answer shows that both ends still work.
Failure echo_failure(const MissingEcho& echo) {
  const engine::Event* farewell = echo.farewell;
  const bool unacknowledged =
      farewell != nullptr && farewell->failure == Why::transfer && farewell->status == IBV_WC_RETRY_EXC_ERR;
  if (farewell != nullptr && farewell->failure != Why::none && !unacknowledged) {
    return broken_connection(*farewell);
  }
  const bool waited_long = echo.waited >= kLongEnough || unacknowledged;
  if (echo.gave_up && !waited_long) {
    return {Phase::echo, "timeout", kUnknown, "too little time was left for the echo", "allow the probe more time"};
  }
  if (farewell == nullptr) {
    return {Phase::echo, "no_answer", as(FaultCause::silent), "the peer accepted, and then fell silent",
            "check that the peer is up, and that its server is running"};
  }
  if (echo.large && waited_long) {
    return {Phase::echo, "large_messages_lost", as(FaultCause::mtu), "small messages pass, and large ones are lost",
            "compare the MTU of both ends and of each switch port between them (`ping -M do -s SIZE`)"};
  }
  if (unacknowledged) {
    return {Phase::echo, "messages_lost", as(FaultCause::path_cut),
            "the CM's messages pass, and the connection's own are lost",
            "check what the switches do with this traffic class"};
  }
  if (!echo.gave_up) {
    return {Phase::echo, "disconnected", as(FaultCause::refused), "the peer disconnected before it had echoed",
            "check that the peer runs `cmwatch prober` or `cmwatch listen` on that port"};
  }
  return {Phase::echo, "no_echo", kUnknown, "the peer accepted, and echoed nothing",
          "check that the peer runs `cmwatch prober` or `cmwatch listen` on that port; if so, suspect the path"};
}

Failure wrong_echo(bool large) {
  if (large) {
    return {Phase::echo, "corrupted", kUnknown, "a large message came back changed",
            "check both adapters' error counters, and both hosts' memory"};
  }
  return {Phase::echo, "wrong_reply", as(FaultCause::refused), "the reply is no echo",
          "check that the peer runs `cmwatch prober` or `cmwatch listen` on that port"};
}

Failure unknown_name(std::string message) {
  return {Phase::addr, "unknown_name", kUnknown, std::move(message), "check the name (`getent ahosts`)"};
}

Failure no_source(const std::string& source) {
  return {Phase::addr, "no_source", as(FaultCause::no_rdma_route),
          "this host does not have the address " + printable(source), "compare it with `ip address`"};
}

Failure slow_look_up() {
  return {Phase::addr, "timeout", kUnknown, "looking the target up took most of the probe's time",
          "check the name servers, or give the target's address"};
}

Failure local_failure(Phase phase, int error, std::string message) {
  Failure failure{phase, "local_error", kUnknown, std::move(message), "run `cmwatch doctor`"};
  if (error == ENODEV || error == ENOENT) {
    failure.reason = "no_device";
    failure.blame = as(FaultCause::device_fatal);
  } else if (error == ENOMEM || error == EMFILE || error == ENFILE || error == EACCES || error == EPERM) {
    failure.reason = "local_limit";
    failure.blame = as(FaultCause::no_resources);
  }
  return failure;
}

bool is_silence(const Failure& failure) {
  return failure.blame == as(FaultCause::silent) || failure.blame == as(FaultCause::path_queries);
}

Failure link_down(Phase phase, const std::string& interface) {
  return {phase, "port_down", as(FaultCause::port_down), "this host's link " + printable(interface) + " is down",
          "check its cable and switch port (`ip link`, `rdma link`)"};
}

Failure sends_stuck(Phase phase, const std::string& device) {
  return {phase, "sends_stuck", as(FaultCause::sends_stuck),
          "no answer, and earlier requests never left " + printable(device),
          "read this host's kernel log, and run `cmwatch status`"};
}

}  // namespace cmwatch::prober
