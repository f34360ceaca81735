#include <CLI/CLI.hpp>
#include <cstdio>

#include "agent/cli/commands.h"
#include "probes/events/text.h"

namespace cmwatch {
namespace {

using Action = std::function<int()>;

// Adds a subcommand, and returns the arguments that its options fill in.
template <typename Arguments>
std::pair<CLI::App*, Arguments*> add(CLI::App& app, Action& chosen, const char* command, const char* summary,
                                     int (*run)(const Arguments&)) {
  auto arguments = std::make_shared<Arguments>();
  CLI::App* parser = app.add_subcommand(command, summary);
  parser->callback([&chosen, run, arguments] { chosen = [run, arguments] { return run(*arguments); }; });
  return {parser, arguments.get()};
}

void add_config(CLI::App* parser, std::optional<std::string>& path) {
  parser->add_option("--config", path, "JSON configuration (default /etc/cmwatch/config.json, if it exists)")
      ->type_name("FILE");
}

void add_port(CLI::App* parser, int& port) {
  parser->add_option("--port", port, "CM port")->check(CLI::Range(1, 65535))->capture_default_str();
}

// Returns --agents.
CLI::Option* add_fleet_options(CLI::App* parser, FleetArguments* f) {
  parser
      ->add_option("--credentials", f->credentials,
                   "Holds NAME:PASSWORD for the agents (default /etc/cmwatch/credentials)")
      ->type_name("FILE");
  parser->add_option("--ca", f->ca, "The agents use TLS, with certificates that this authority signed")
      ->type_name("FILE");
  return parser->add_option("--agents", f->agents, "Such as gpu[001-512] or store1:10987; without it, --job asks Slurm")
      ->type_name("HOSTLIST");
}

void add_daemons(CLI::App& app, Action& chosen) {
  auto [agent, a] = add(app, chosen, "agent", "Turn RDMA events into logs and Prometheus metrics", run_agent);
  add_config(agent, a->config);
  agent->add_flag("--check-config", a->check_config, "Check the configuration and exit");
  agent->add_option("--listen", a->listen, "Where to serve /metrics (default 127.0.0.1:10987), or none")
      ->type_name("HOST:PORT");
  agent->add_option("--state-dir", a->state_dir, "Where recordings and evidence go")->type_name("DIR");
  agent->add_flag("--no-kernel", a->no_kernel, "Leave out the kernel probe and the kernel log");
  agent->add_option("--log-format", a->log_format, "Default text")->check(CLI::IsMember({"text", "json", "journal"}));
  agent->add_flag("--cleanup", a->cleanup, "End the LTTng sessions that a stopped agent left recording, and exit");

  auto [probe, p] = add(app, chosen, "kernel-probe", "Forward the kernel's RDMA events (needs root)", run_kernel_probe);
  add_config(probe, p->config);
  probe->add_flag("--cleanup", p->cleanup, "Remove what a killed probe left in tracefs, and exit");

  auto [status, s] = add(app, chosen, "status", "Show what is stuck or pending now, and whose it is", run_status);
  status->add_option("--state-dir", s->state_dir, "The running agent's")->type_name("DIR");
  status->add_option("--format", s->format, "Default text")->check(CLI::IsMember({"text", "json"}));
  status->add_flag("--watch", s->watch, "Show it again every second");

  auto [connections, c] = add(app, chosen, "connections", "List every connection and connected QP", run_connections);
  connections->add_option("--state-dir", c->state_dir, "The running agent's")->type_name("DIR");
  connections->add_option("--format", c->format, "Default text")->check(CLI::IsMember({"text", "json"}));
  connections->add_option("--peer", c->peer, "Only those with this address")->type_name("ADDRESS");
  connections->add_option("--device", c->device, "Only this device")->type_name("NAME");
  connections->add_option("--pid", c->pid, "Only this process")->type_name("PID");
  connections->add_option("--job", c->job, "Only this job, pod, unit or program")->type_name("NAME");

  auto [accept, r] = add(app, chosen, "accept", "Let a repaired or removed port start afresh (needs root)", run_accept);
  accept->add_option("--state-dir", r->state_dir, "The agent's")->type_name("DIR");
  accept->add_option("port", r->port, "Such as mlx5_3/1")->type_name("DEVICE[/PORT]")->required();

  auto [bundle, b] = add(app, chosen, "bundle", "Pack the recording and this host's state into one file", run_bundle);
  bundle->add_option("--state-dir", b->state_dir, "The agent's")->type_name("DIR");
  bundle->add_option("--output", b->output, "The archive to make")->type_name("FILE.tar.gz")->required();

  auto [doctor, d] = add(app, chosen, "doctor", "Check each prerequisite and say how to mend it", run_doctor);
  add_config(doctor, d->config);
  doctor->add_option("--state-dir", d->state_dir, "The agent's")->type_name("DIR");
  doctor->add_option("--format", d->format, "Default text")->check(CLI::IsMember({"text", "json"}));

  auto [check, k] = add(app, chosen, "check", "Say whether this node may take jobs, or tell the scheduler", run_check);
  add_config(check, k->config);
  check->add_option("--state-dir", k->state_dir, "The running agent's")->type_name("DIR");
  check->add_option("--for", k->caller, "Default nagios")
      ->check(CLI::IsMember({"nagios", "npd", "prolog", "nhc", "slurm", "kubernetes"}));
  check->add_flag("--dry-run", k->dry_run, "Print what would be told to the scheduler");
  check->add_option("--format", k->format, "Default text")->check(CLI::IsMember({"text", "json"}));
}

void add_engine_ends(CLI::App& app, Action& chosen) {
  auto [ping, p] = add(app, chosen, "ping", "Make connections and time each phase", run_ping);
  auto* hosts = ping->add_option("HOST", p->hosts, "Addresses or names, or lists such as n[2-4]");
  auto* agents = add_fleet_options(ping, p)->excludes(hosts);
  ping->add_option("--job", p->job, "Test every RDMA address of this Slurm job's hosts")
      ->type_name("NAME")
      ->excludes(hosts)
      ->excludes(agents);
  add_port(ping, p->port);
  ping->add_option("--count", p->count, "Connections to each host")
      ->check(CLI::Range(1, 10'000'000))
      ->capture_default_str();
  ping->add_option("--parallel", p->parallel, "To each, at a time")->check(CLI::Range(1, 65536))->capture_default_str();
  ping->add_option("--cm-retries", p->cm_retries, "Give up after this many retransmissions")->check(CLI::Range(0, 15));
  ping->add_option_function<std::string>(
          "--timeout",
          [&timeout = p->timeout](const std::string& text) {
            timeout = parse_duration(text);
            if (timeout.value_or(0) <= 0) throw CLI::ValidationError("--timeout", "expected a time like 500ms or 2s");
          },
          "Each connection's deadline, such as 500ms or 2s")
      ->type_name("DURATION");
  ping->add_option("--size", p->size, "Also demand an echo of this many bytes; 4096 fills a packet on any path")
      ->check(CLI::Range(1, 1 << 20))
      ->type_name("BYTES");
  ping->add_option("--source", p->source, "Leave by the device that has this address")->type_name("ADDRESS");
  ping->add_option("--format", p->format, "Default text")->check(CLI::IsMember({"text", "json"}));

  auto [prober, o] = add(app, chosen, "prober", "Probe paths for Prometheus, and answer other probers", run_prober);
  add_config(prober, o->config);
  prober->add_option("--listen", o->listen, "Where to serve /probe (default 127.0.0.1:10988), or none")
      ->type_name("HOST:PORT");

  auto [listen, l] = add(app, chosen, "listen", "Accept connections and echo their messages", run_listen);
  listen->add_option("HOST", l->host, "Address to listen on (default all)");
  add_port(listen, l->port);
}

void add_report_options(CLI::App* parser, AnalyzeArguments* a) {
  parser->add_option("--format", a->format, "Default text")
      ->check(CLI::IsMember({"text", "json", "prometheus", "html", "brief"}));
  parser->add_option("--since", a->since, "A date and time, a time ago such as -1h, or seconds since boot")
      ->type_name("TIME");
  parser->add_option("--until", a->until, "The same")->type_name("TIME");
  parser->add_option("--peer", a->peer, "Only connections with this address")->type_name("ADDRESS");
  parser->add_option("--device", a->device, "Only this device");
  parser->add_option("--job", a->job, "Only this job, pod, unit or program")->type_name("NAME");
  parser->add_option("--pid", a->pid, "Only this process");
  parser->add_flag("--timeline", a->timeline, "Show each matching connection's events");
}

void add_tools(CLI::App& app, Action& chosen, std::vector<std::string> command) {
  auto [run, r] = add(app, chosen, "run", "Trace an unmodified librdmacm program", run_command);
  r->command = std::move(command);
  run->add_option("--output", r->output, "Record into this directory, even if an agent runs")->type_name("DIR");
  run->add_option("COMMAND", r->command, "The program and its arguments, after --");

  auto [analyze, a] =
      add(app, chosen, "analyze", "Report on recordings, logs, ftrace text and archives of them", run_analyze);
  analyze->add_option("PATH", a->paths, "Files or directories; - is standard input")->required();
  add_report_options(analyze, a);

  auto [explain, x] =
      add(app, chosen, "explain", "Ask many hosts' agents why a job died, and what to drain", run_explain);
  explain->add_option("PATH", x->paths, "Logs or recordings to add, such as the job's output");
  auto* agents = add_fleet_options(explain, x);
  explain->add_option("--prometheus", x->prometheus, "Ask every agent that it scrapes")
      ->type_name("URL")
      ->excludes(agents);
  add_report_options(explain, x);

  auto [facts, f] = add(app, chosen, "facts", "Print what this host saw in the last day, for `analyze`", run_facts);
  facts->add_option("--state-dir", f->state_dir, "The agent's")->type_name("DIR");
  facts->add_option("--since", f->since, "A date and time, or a time ago such as -1h")->type_name("TIME");
  facts->add_option("--until", f->until, "The same")->type_name("TIME");
}

int dispatch(int argc, char** argv) {
  CLI::App app{"cmwatch tells which RDMA connections fail, whose fault it is, and what to drain.", "cmwatch"};
  app.set_version_flag("--version", "cmwatch " CMWATCH_VERSION);
  app.require_subcommand(0, 1);
  Action chosen;
  add_daemons(app, chosen);
  add_engine_ends(app, chosen);

  // The parser would split an argument such as "[a,b]", so a command after -- does not pass through it.
  std::vector<std::string> command;
  char** const dashes = std::find(argv, argv + argc, std::string_view("--"));
  if (argc > 1 && argv[1] == std::string_view("run") && dashes != argv + argc) {
    command.assign(dashes + 1, argv + argc);
    argc = static_cast<int>(dashes - argv);
  }
  add_tools(app, chosen, std::move(command));
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() == 0) return app.exit(error);
    throw UsageError(std::string(error.what()) + " (see --help)");
  }
  if (chosen) return chosen();
  std::fputs(app.help().c_str(), stderr);
  return kExitUsage;
}

}  // namespace
}  // namespace cmwatch

int main(int argc, char** argv) {
  try {
    return cmwatch::dispatch(argc, argv);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "cmwatch: %s\n", cmwatch::printable(error.what(), 4096).c_str());
    return dynamic_cast<const cmwatch::UsageError*>(&error) != nullptr ? cmwatch::kExitUsage : cmwatch::kExitFailed;
  }
}
