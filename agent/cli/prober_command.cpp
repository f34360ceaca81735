#include <sys/prctl.h>
#include <systemd/sd-daemon.h>

#include <cstdio>

#include "agent/cli/commands.h"
#include "agent/daemon/privileges.h"
#include "agent/prober/pages.h"
#include "exporters/http/basic_auth.h"
#include "probes/common/clock.h"
#include "probes/common/files.h"
#include "probes/common/signals.h"
#include "probes/runtime/tracer.h"

namespace cmwatch {
namespace {

// A peer that cannot be accepted would be told that this host refuses it. One that is turned away as busy blames
// nobody.
void fit_answers(ProberConfig& prober, std::uint64_t locked_memory) {
  constexpr std::uint64_t kForEachAnswer = 192 << 10;  // its buffers, and the queues that mlx5 pins
  const std::size_t room = locked_memory / kForEachAnswer;
  if (prober.port == 0 || room >= prober.max_answers) return;
  std::fprintf(stderr,
               "the limit on locked memory, %ju KiB, has room for %zu of prober.max_answers; raise it (`ulimit -l`)\n",
               static_cast<std::uintmax_t>(locked_memory >> 10), room);
  prober.max_answers = room;
}

// Until `stop` is readable. `http` is bound and not started; without it, the prober only answers.
void serve_probes(const ProberConfig& config, std::optional<HttpServer> http, int stop) {
  const auto note = [](const std::string& text) { std::fprintf(stderr, "%s\n", text.c_str()); };
  prctl(PR_SET_NAME, kProberName.data());
  prober::Service service({static_cast<std::uint16_t>(config.port), config.max_answers, note});
  std::optional<HttpServer> server = std::move(http);
  // The server waits for its requests, so however this ends, their probes must end first.
  const auto close = [](prober::Service* running) { running->close(); };
  const std::unique_ptr<prober::Service, decltype(close)> closer(&service, close);
  if (server) server->start(prober::routes(config, service));

  sd_notify(0, "READY=1");
  note(server ? "probing on request; metrics on " + server->url() : "making no probes");
  for (Nanos notified = 0; service.turn(stop);) {
    if (monotonic_now() - notified < kSecond) continue;
    notified = monotonic_now();
    sd_notify(0, "WATCHDOG=1");
  }
  sd_notify(0, "STOPPING=1");
}

}  // namespace

int run_prober(const ProberArguments& arguments) {
  Config config = load_config(arguments.config);
  set_listen(config, arguments.listen.value_or(config.prober.listen));
  if (const auto users = BasicAuth::check_users(config.http.users); !users) throw UsageError(users.error().message);
  config.http.max_connections += config.prober.max_probes;

  const UniqueFd stop_signal = watch_signals({SIGTERM, SIGINT, SIGHUP});
  std::signal(SIGPIPE, SIG_IGN);
  // Each connection takes a descriptor or some locked memory.
  raise_descriptor_limit();
  fit_answers(config.prober, raise_locked_memory_limit());
  std::optional<HttpServer> http;
  if (config.listen != "none") http.emplace(HttpServer::bind(config.http).or_throw());
  if (geteuid() == 0) {
    runtime::pin_provider();
    become(service_account(config));
  }
  serve_probes(config.prober, std::move(http), stop_signal.get());
  return kExitDone;
}

}  // namespace cmwatch
