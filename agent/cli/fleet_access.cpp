#include "agent/cli/fleet_access.h"

#include "agent/daemon/config.h"
#include "agent/sources/agents/http_client.h"
#include "probes/common/files.h"
#include "probes/events/text.h"

namespace cmwatch {
namespace {

// Other hosts' agents are taken to listen as this host's does.
AgentDefaults defaults_for(const FleetArguments& arguments) {
  AgentDefaults defaults{.uses_tls = !arguments.ca.empty()};
  try {
    const Config config = load_config(std::nullopt);
    if (config.listen != "none" && config.http.port != 0) defaults.port = config.http.port;
    defaults.uses_tls = defaults.uses_tls || !config.http.tls_certificate.empty();
  } catch (const UsageError&) {  // an ordinary user may not be allowed to read it
  }
  return defaults;
}

std::string read_credentials(const std::string& given) {
  const std::string path = given.empty() ? kDefaultCredentials : given;
  const auto text = read_file(path, 4096);
  if (!text && given.empty()) return {};  // an agent that wants a password says so
  if (!text) throw UsageError("--credentials: " + text.error().message);
  const auto line =
      until_any(trim(text->starts_with("\xef\xbb\xbf") ? std::string_view(*text).substr(3) : *text), "\r\n");
  if (!contains(line, ":") || line.find('\0') != std::string_view::npos)
    throw UsageError(path + " must hold NAME:PASSWORD, as UTF-8");
  return std::string(line);
}

}  // namespace

FleetAccess::FleetAccess(const FleetArguments& arguments)
    : defaults(defaults_for(arguments)), credentials(read_credentials(arguments.credentials)) {
  if (!arguments.ca.empty() && !path_exists(arguments.ca)) throw UsageError("--ca: there is no file " + arguments.ca);
  raise_descriptor_limit();
}

}  // namespace cmwatch
