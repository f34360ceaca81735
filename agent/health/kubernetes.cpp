#include <cstdlib>
#include <nlohmann/json.hpp>

#include "agent/health/schedulers.h"
#include "agent/sources/agents/http_client.h"
#include "probes/common/clock.h"
#include "probes/common/files.h"
#include "probes/events/address.h"
#include "probes/events/text.h"
#include "probes/events/time_text.h"

namespace cmwatch {
namespace {

using nlohmann::json;

constexpr const char* kCondition = "RdmaDeviceFault";
constexpr const char* kAccount = "/var/run/secrets/kubernetes.io/serviceaccount/";

// A plain merge patch would erase the node's other conditions.
Result<json> patch_status(const std::string& node, const json& patch, bool dry_run) {
  const char* host = std::getenv("KUBERNETES_SERVICE_HOST");
  const char* port = std::getenv("KUBERNETES_SERVICE_PORT");
  const auto token = read_file(std::string(kAccount) + "token");
  if (host == nullptr || port == nullptr || !token) return Error{"this is no pod with a service account"};
  const HttpAnswer answer = call({.url = "https://" + join_host_port(host, port) + "/api/v1/nodes/" + node + "/status" +
                                         (dry_run ? "?dryRun=All" : ""),
                                  .ca_file = std::string(kAccount) + "ca.crt",
                                  .method = "PATCH",
                                  .headers = {"Authorization: Bearer " + std::string(trim(*token)),
                                              "Content-Type: application/strategic-merge-patch+json"},
                                  .body = patch.dump(),
                                  .server = Server::kubernetes});
  if (!answer.problem.empty()) return Error{"the API server refused, or did not answer: " + answer.problem};
  return json::parse(answer.body);
}

}  // namespace

Result<std::string> tell_kubernetes(const NodeHealth& node, bool dry_run) {
  const char* name = std::getenv("NODE_NAME");
  if (name == nullptr) return Error{"NODE_NAME is not set"};
  // An empty patch returns the node, so the account needs no right to read it.
  const auto current = patch_status(name, json::object(), true);
  if (!current) return current.error();
  const std::string now = format_utc(wall_now()).substr(0, 19) + "Z";
  constexpr std::array kReasons{"RdmaDevicesWell", "RdmaLinkDegraded", "RdmaDeviceFailed", "RdmaStateUnknown"};
  const std::string status = node.health == Health::failed    ? "True"
                             : node.health == Health::unknown ? "Unknown"
                                                              : "False";
  json condition{{"type", kCondition},
                 {"status", status},
                 {"reason", kReasons[number(node.health)]},
                 {"message", printable(node.summary, 512)},
                 {"lastHeartbeatTime", now},
                 {"lastTransitionTime", now}};
  for (const json& before : current->value("/status/conditions"_json_pointer, json::array())) {
    if (before.value("type", "") == kCondition && before.value("status", "") == status)
      condition.erase("lastTransitionTime");
  }
  if (const auto set = patch_status(name, {{"status", {{"conditions", json::array({condition})}}}}, dry_run); !set)
    return set.error();
  return std::string(dry_run ? "would set " : "set ") + kCondition + "=" + status + " on " + name;
}

}  // namespace cmwatch
