#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "agent/cli/agent_socket.h"
#include "agent/cli/commands.h"
#include "agent/health/schedulers.h"
#include "exporters/fault_text.h"
#include "probes/common/clock.h"
#include "probes/events/text.h"

namespace cmwatch {
namespace {

// Less than any caller waits.
constexpr Nanos kCheckPatience = 3 * kSecond;

NodeHealth ask_health(const CheckArguments& arguments) try {
  const auto reply = ask_agent(likely_state_dirs(arguments.state_dir), AgentPage::status, kCheckPatience);
  if (reply) return health_from(nlohmann::json::parse(*reply), wall_now());
  return {.summary = "The agent does not answer: " + reply.error().message, .cause = "no_agent"};
} catch (const nlohmann::json::exception&) {
  return {.summary = "The agent's answer cannot be read.", .cause = "no_agent"};
}

// A configuration that cannot be read may be one that forbids lifting.
Lifter lifter_in(const std::optional<std::string>& config) try {
  return from_name<Lifter>(load_config(config).drains_lifted_by).value_or(Lifter::person);
} catch (const UsageError& error) {
  fmt::print(stderr, "cmwatch: lifts no drain, because {}\n", printable(error.what(), 512));
  return Lifter::person;
}

}  // namespace

int run_check(const CheckArguments& arguments) {
  const bool is_nhc = arguments.caller == "nhc";
  const Caller caller = is_nhc ? Caller::prolog : from_name<Caller>(arguments.caller).value_or(Caller::nagios);
  const Lifter lifter = caller == Caller::slurm ? lifter_in(arguments.config) : Lifter::person;
  NodeHealth node = ask_health(arguments);
  if (is_nhc || (lifter == Lifter::nhc && node.health == Health::failed)) {
    const std::string mark = state_dir_with(arguments.state_dir, "/run") + "/run/failed-for-nhc";
    node = as_nhc_must_see(std::move(node), mark, arguments.dry_run);
  }
  Result<std::string> done;
  if (caller == Caller::slurm) done = tell_slurm(node, lifter, arguments.dry_run);
  if (caller == Caller::kubernetes) done = tell_kubernetes(node, arguments.dry_run);
  const std::string action = done ? *done : "changed nothing, because " + done.error().message;
  if (arguments.format == "json") {
    const nlohmann::json answer{{"health", name(node.health)},
                                {"summary", node.summary},
                                {"cause", or_null(node.cause)},
                                {"id", or_null(node.fault)},
                                {"action", or_null(action)}};
    fmt::print("{}\n", answer.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
  } else {
    fmt::print("{}{}\n", line_for(caller, node), action.empty() ? "" : " (" + printable(action, 512) + ")");
  }
  return done ? exit_status_for(caller, node.health) : kExitFailed;
}

}  // namespace cmwatch
