// The configuration as plain, checked data. docs/configuration.md describes each key.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "agent/analysis/observer.h"
#include "agent/sources/links/port_history.h"
#include "exporters/http/http_server.h"
#include "probes/common/network.h"

namespace cmwatch {

inline constexpr const char* kDefaultConfigPath = "/etc/cmwatch/config.json";
inline constexpr const char* kSystemStateDirectory = "/var/lib/cmwatch";

struct ProberConfig {
  std::string listen = "127.0.0.1:10988";  // or "none"
  std::size_t port = 7471;                 // of the CM; 0: answer nobody
  std::vector<Network> allow{{.family = AF_INET}, {.family = AF_INET6}};
  std::size_t max_probes = 64;
  std::size_t max_answers = 128;
};

struct Config {
  std::string listen = "127.0.0.1:10987";  // or "none"
  HttpOptions http;                        // its host and port follow `listen`
  std::string textfile;
  std::string state_dir;  // empty: default_state_dir()
  std::string user;       // empty: cmwatch, or else nobody

  std::string log_format = "text";
  std::size_t log_burst = 10;
  Nanos log_interval = 5 * kSecond;

  bool kernel = true;
  bool kprobes = true;
  std::string kernel_socket = "/run/cmwatch/kernel.sock";
  std::size_t kernel_buffer_kib = 2048;  // for each CPU

  bool qps = true;
  std::size_t qp_queries_per_second = 500;  // for each device

  std::size_t recording_max_mib = 1024;
  Nanos recording_max_age = 7 * 86400 * kSecond;
  std::size_t recording_buffer_kib = 0;  // for each CPU; 0: by the number of CPUs

  PortPatterns ports;
  bool facts_open = false;  // /facts needs no password

  AnalysisOptions analysis;

  std::size_t max_incidents = 16;
  std::vector<std::string> hook;
  std::vector<std::string> hook_blames;  // faults that also run the hook
  bool hook_at_end = false;              // of those faults
  Nanos hook_timeout = 60 * kSecond;
  Nanos hook_cooldown = 300 * kSecond;

  std::string drains_lifted_by = "cmwatch";  // or "nhc", or "operator"

  ProberConfig prober;

  std::string wait_channels_socket() const { return kernel_socket + ".waits"; }
};

// Reads `path`, or the default file if there is one. Throws UsageError, naming the key and its line.
Config load_config(const std::optional<std::string>& path);
// Checks `listen` and fills in http.host and http.port.
void set_listen(Config& config, const std::string& listen);
std::string default_state_dir();

struct Account {
  std::string name;
  uid_t uid = 0;
  gid_t gid = 0;
};

// Who the agent becomes when it is started as root. Throws UsageError if that user does not exist.
Account service_account(const Config& config);

}  // namespace cmwatch
