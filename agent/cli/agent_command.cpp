#include <sys/stat.h>

#include <cstdio>
#include <filesystem>

#include "agent/cli/commands.h"
#include "agent/daemon/live_agent.h"
#include "agent/daemon/privileges.h"
#include "agent/sources/checkpoint.h"
#include "agent/sources/lttng/session_daemon.h"
#include "agent/sources/lttng/spooled_session.h"
#include "exporters/http/basic_auth.h"
#include "probes/common/files.h"
#include "probes/common/signals.h"
#include "probes/runtime/tracer.h"

namespace cmwatch {
namespace {

Config configure(const AgentArguments& arguments) {
  Config config = load_config(arguments.config);
  if (arguments.listen) set_listen(config, *arguments.listen);
  config.state_dir = arguments.state_dir.value_or(config.state_dir);
  if (config.state_dir.empty()) config.state_dir = default_state_dir();
  config.log_format = arguments.log_format.value_or(config.log_format);
  config.kernel = config.kernel && !arguments.no_kernel;
  if (const auto users = BasicAuth::check_users(config.http.users); !users) throw UsageError(users.error().message);
  return config;
}

int check(const Config& config) {
  if (!config.user.empty()) service_account(config);
  for (const std::string& file : {config.http.tls_certificate, config.http.tls_key}) {
    if (!file.empty() && access(file.c_str(), R_OK) != 0)
      throw UsageError(errno_error("tls: cannot read " + file).message);
  }
  std::puts("the configuration is valid");
  return kExitDone;
}

int clean_up(const Config& config) {
  std::error_code ignored;
  const std::string state = std::filesystem::weakly_canonical(std::filesystem::absolute(config.state_dir), ignored);
  const std::string run = state + "/run";
  const auto lock = path_exists(run + "/lock") ? lock_file(run + "/lock") : Result<UniqueFd>();
  if (!lock)
    throw std::runtime_error(lock.error().code == EWOULDBLOCK ? "an agent is using " + state + "; stop it first"
                                                              : lock.error().message);
  forget_lttng_checkpoint(run);
  if (!session_daemon_reachable()) return kExitDone;
  bool others = false;
  for (const SessionInfo& session : list_sessions().or_throw()) {
    const bool ours = session.name.starts_with(session_prefix(state));
    if (ours) static_cast<void>(destroy_session(session.name, 3 * kSecond));
    others = others || !ours;
  }
  if (!others) stop_own_session_daemon();
  return kExitDone;
}

}  // namespace

int run_agent(const AgentArguments& arguments) {
  const Config config = configure(arguments);
  if (arguments.check_config) return check(config);
  if (arguments.cleanup) return clean_up(config);

  const UniqueFd stop_signal = watch_signals({SIGTERM, SIGINT, SIGHUP});
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGCHLD, SIG_DFL);  // if our parent ignored it, no child's status could be had
  umask(022);
  raise_descriptor_limit(65536);  // LTTng needs several for each CPU
  const auto account = geteuid() == 0 ? std::optional(service_account(config)) : std::nullopt;
  std::optional<HttpServer> http;
  if (config.listen != "none") http.emplace(HttpServer::bind(config.http).or_throw());
  const StateDirectory state(config.state_dir, account);

  std::optional<Supervisor> supervisor;
  if (account) {
    supervisor.emplace(SupervisorOptions{.config = arguments.config,
                                         .kernel_socket = config.kernel ? config.kernel_socket : "",
                                         .tracing_group = tracing_group(*account),
                                         .mount_point = state.mounted() ? state.path() : ""});
    set_tracing_group(tracing_group(*account));
    runtime::pin_provider();
    become(*account);
  }
  state.require_writable();
  serve({config, state, std::move(http), supervisor ? &*supervisor : nullptr, stop_signal.get()});
  return kExitDone;
}

}  // namespace cmwatch
