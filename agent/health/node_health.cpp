#include "agent/health/node_health.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "probes/events/text.h"

namespace cmwatch {
namespace {

using nlohmann::json;

// As far as the gate reads it, and as if it had begun at time 0.
std::optional<Fault> fault_in(const json& item) {
  const auto cause = from_name<FaultCause>(item.value("cause", ""));
  if (!cause) return std::nullopt;
  const double seconds = item.value("end", json()).is_number() ? item.at("end").get<double>() - item.value("begin", 0.0)
                                                               : item.value("seconds", 1e6);
  Fault fault{.cause = *cause,
              .certainty = item.at("certainty") == "observed" ? Certainty::observed : Certainty::suspected,
              .end = static_cast<Nanos>(std::min(seconds, 1e6) * kSecond),
              .is_unused = item.value("device_unused", false)};
  const json effects = item.value("effects", json::object());
  for (const auto& [effect, count] : effects.items()) {
    if (const auto kind = from_name<FindingKind>(effect)) fault.effects[*kind] = count;
  }
  return fault;
}

Health health_in(const json& item) {
  const auto fault = fault_in(item);
  return fault ? health_of(*fault, 0) : Health::well;
}

std::string_view word_for(FaultCause cause) {
  using enum FaultCause;
  return cause == port_down      ? "down"
         : cause == flapping     ? "flaps"
         : cause == device_fatal ? "fatal"
         : cause == sends_stuck  ? "stuck"
                                 : name(cause);
}

}  // namespace

NodeHealth health_from(const json& status, Nanos wall) {
  const json ports = status.value("ports", json::object());
  NodeHealth node{.health = Health::well, .unfailed_for = ports.value("unchanged_seconds", 0) * kSecond};
  for (const json& item : status.value("recent", json::array())) {
    if (health_in(item) == Health::failed)
      node.unfailed_for =
          std::min(node.unfailed_for, wall - static_cast<Nanos>(item.at("end").get<double>()) * kSecond);
  }
  for (const json& item : status.at("faults")) {
    if (health_in(item) <= node.health) continue;
    const FaultCause cause = fault_in(item).value_or(Fault()).cause;
    const std::string device = item.at("device").is_string() ? item.at("device").get<std::string>() : "RDMA";
    node = {health_in(item),      device + " " + std::string(word_for(cause)),
            item.at("summary"),   std::string(name(cause)),
            item.value("id", ""), node.unfailed_for};
  }
  if (node.health == Health::failed) return node;
  const int active = ports.value("active", 0);
  if (ports.value("awaited", 0) > 0)
    return {Health::unknown, "not up yet", "An RDMA port that this host needs is not up yet.", "not_up_yet"};
  if (node.health == Health::degraded) return node;
  const int sight = status.at("coverage").value("inventory", 0);
  // Where devices belong to network namespaces, the agent may see none of those that work.
  const bool has_none = ports.value("devices", -1) == 0 && sight != 1;
  if (has_none || (ports.value("known", 0) > 0 && active == 0 && sight == 2))
    return {Health::unknown, has_none ? "no device" : "no port up",
            has_none ? "This host has no RDMA device, and is not known to need one."
                     : "No RDMA port is active, and none is known to be needed.",
            "no_active_port"};
  if (active == 0 || status.at("coverage").value("ports", 0) == 0)
    return {Health::unknown, "blind", "The agent cannot see the state of any port.", "blind"};
  const json& faults = status.at("faults");
  const auto suspicion = std::find_if(faults.begin(), faults.end(), [](const json& item) {
    const auto fault = fault_in(item);
    return fault && fault->blame() == Blame::local_device && !fault->is_unused;
  });
  node.summary = suspicion != faults.end()
                     ? "Suspected, and so no reason to drain yet: " + suspicion->at("summary").get<std::string>()
                     : counted(static_cast<std::uint64_t>(active), "RDMA port") + (active == 1 ? " is" : " are") +
                           " active, and no device has a fault.";
  return node;
}

std::string line_for(Caller caller, const NodeHealth& node) {
  constexpr std::array kNagios{"OK", "WARNING", "CRITICAL", "UNKNOWN"};
  constexpr std::size_t kLongestForNpd = 80;
  std::string summary = printable(node.summary, 512);
  if (caller == Caller::npd) return summary.substr(0, kLongestForNpd - 1);
  std::ranges::replace(summary, '|', '/');  // Nagios takes what follows for figures
  return std::string("RDMA ") + kNagios[number(node.health)] + ": " + summary;
}

int exit_status_for(Caller caller, Health health) {
  if (caller == Caller::nagios) return number(health);
  if (caller == Caller::npd && health == Health::unknown) return 2;
  return health == Health::failed && (caller == Caller::npd || caller == Caller::prolog) ? 1 : 0;
}

}  // namespace cmwatch
