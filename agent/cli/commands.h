// The subcommands as plain options and a function each. Only main.cpp knows the argument parser.
// Each returns the exit status; an exception becomes one line on standard error.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "probes/common/result.h"
#include "probes/events/event.h"

namespace cmwatch {

inline constexpr int kExitDone = 0;
inline constexpr int kExitFailed = 1;
inline constexpr int kExitUsage = 2;
inline constexpr int kDefaultPingPort = 7471;

struct AgentArguments {
  std::optional<std::string> config;
  std::optional<std::string> listen;
  std::optional<std::string> state_dir;
  std::optional<std::string> log_format;
  bool check_config = false;
  bool no_kernel = false;
  bool cleanup = false;
};

struct KernelProbeArguments {
  std::optional<std::string> config;
  bool cleanup = false;
};

struct RunArguments {
  std::optional<std::string> output;
  std::vector<std::string> command;
};

// Which agents to ask, and how.
struct FleetArguments {
  std::string agents;
  std::string prometheus;
  std::string credentials;
  std::string ca;
};

struct PingArguments : FleetArguments {
  std::vector<std::string> hosts;
  std::string job;
  int port = kDefaultPingPort;
  int count = 1;
  int parallel = 1;
  std::optional<int> cm_retries;
  std::optional<Nanos> timeout;
  std::optional<int> size;
  std::string source;
  std::string format = "text";
};

struct ProberArguments {
  std::optional<std::string> config;
  std::optional<std::string> listen;
};

struct ListenArguments {
  std::string host;
  int port = kDefaultPingPort;
};

struct StatusArguments {
  std::optional<std::string> state_dir;
  std::string format = "text";
  bool watch = false;
};

struct ConnectionsArguments {
  std::optional<std::string> state_dir;
  std::string format = "text";
  std::string peer;
  std::string device;
  std::optional<std::uint32_t> pid;
  std::string job;
};

struct BundleArguments {
  std::optional<std::string> state_dir;
  std::string output;
};

struct CheckArguments {
  std::optional<std::string> config;
  std::optional<std::string> state_dir;
  std::string caller = "nagios";
  std::string format = "text";
  bool dry_run = false;
};

struct AcceptArguments {
  std::optional<std::string> state_dir;
  std::string port;
};

struct DoctorArguments {
  std::optional<std::string> config;
  std::optional<std::string> state_dir;
  std::string format = "text";
};

struct AnalyzeArguments {
  std::vector<std::string> paths;
  std::string format = "text";
  std::string since;
  std::string until;
  std::string peer;
  std::string device;
  std::string job;
  std::optional<std::uint32_t> pid;
  bool timeline = false;
  // No options: what `explain` has found out, or assumes.
  std::vector<std::string> job_names;
  Nanos implied_since = 0;
  Nanos implied_until = kLatestTime;
};

struct ExplainArguments : AnalyzeArguments, FleetArguments {};

struct FactsArguments {
  std::optional<std::string> state_dir;
  std::string since;
  std::string until;
};

int run_agent(const AgentArguments& arguments);
int run_kernel_probe(const KernelProbeArguments& arguments);
int run_command(const RunArguments& arguments);
int run_ping(const PingArguments& arguments);
int run_prober(const ProberArguments& arguments);
int run_listen(const ListenArguments& arguments);
int run_status(const StatusArguments& arguments);
int run_connections(const ConnectionsArguments& arguments);
int run_bundle(const BundleArguments& arguments);
int run_check(const CheckArguments& arguments);
int run_accept(const AcceptArguments& arguments);
int run_doctor(const DoctorArguments& arguments);
int run_analyze(const AnalyzeArguments& arguments);
int run_explain(const ExplainArguments& given);
int run_facts(const FactsArguments& arguments);

}  // namespace cmwatch
