#include "agent/daemon/config.h"

#include <pwd.h>

#include <cstdlib>

#include "agent/daemon/config_reader.h"
#include "probes/common/files.h"
#include "probes/events/address.h"
#include "probes/events/text.h"

namespace cmwatch {
namespace {

constexpr Nanos kHour = 3600 * kSecond;

void apply_listen(const ConfigReader& file, const std::string& key, const std::string& listen, Config& config) try {
  set_listen(config, listen);
} catch (const UsageError& error) {
  file.refuse(key, error.what());
}

void read_prober_keys(ConfigReader& file, ProberConfig& prober) {
  file.read("prober.listen", prober.listen);
  file.read("prober.port", prober.port, 0, 65535);
  file.read("prober.max_probes", prober.max_probes, 1, 256);
  file.read("prober.max_answers", prober.max_answers, 1, 4096);
  std::vector<std::string> networks{"0.0.0.0/0", "::/0"};
  file.read("prober.allow", networks, R"(["10.0.0.0/8", "2001:db8::/32"])");
  prober.allow.clear();
  for (const std::string& text : networks) {
    const auto network = Network::parse(text);
    if (!network) file.refuse("prober.allow", "expected a network like 10.0.0.0/8, found \"" + printable(text) + "\"");
    prober.allow.push_back(*network);
  }
  Config scratch;
  apply_listen(file, "prober.listen", prober.listen, scratch);
}

void read_keys(ConfigReader& file, Config& config) {
  file.read("listen", config.listen);
  file.read("tls.certificate", config.http.tls_certificate);
  file.read("tls.key", config.http.tls_key);
  file.read("basic_auth", config.http.users);
  file.read("facts.open", config.facts_open);
  file.read("textfile", config.textfile);
  file.read("state_dir", config.state_dir);
  file.read("user", config.user);
  file.read("log.format", config.log_format, {"text", "json", "journal"});
  file.read("log.burst", config.log_burst, 1, 100'000);
  file.read_duration("log.interval", config.log_interval, 100 * kMillisecond, kHour);
  file.read("kernel.enabled", config.kernel);
  file.read("kernel.kprobes", config.kprobes);
  file.read("kernel.socket", config.kernel_socket);
  file.read("kernel.buffer_kib", config.kernel_buffer_kib, 4, 1 << 20);
  file.read("qps.enabled", config.qps);
  file.read("qps.queries_per_second", config.qp_queries_per_second, 0, 1'000'000);
  file.read("ports.ignore", config.ports.ignore, R"(["mlx5_8", "mlx5_bond_*/2"])");
  file.read("ports.expect", config.ports.expect, R"(["mlx5_[0-7]"])");
  file.read("recording.max_mib", config.recording_max_mib, 1, 1 << 20);
  file.read_duration("recording.max_age", config.recording_max_age, kSecond, kHour * 24 * 366);
  file.read("recording.buffer_kib", config.recording_buffer_kib, 0, 1 << 20);
  file.read("limits.ids", config.analysis.max_ids, 100, 10'000'000);
  file.read("limits.qps", config.analysis.max_qps, 100, 10'000'000);
  file.read("limits.devices", config.analysis.max_devices, 2, 1024);
  file.read("limits.peers", config.analysis.max_peers, 0, 100'000);
  file.read("limits.owners", config.analysis.max_owners, 0, 10'000);
  file.read_duration("slow_call", config.analysis.slow_call, kMillisecond / 1000, kHour);
  file.read("incidents.keep", config.max_incidents, 1, 1000);
  file.read("incidents.hook", config.hook, R"(["program", "argument"])");
  file.read("incidents.hook_blames", config.hook_blames, R"(["local_device"])");
  for (const std::string& blame : config.hook_blames) {
    if (!from_name<Blame>(blame))
      file.refuse("incidents.hook_blames", "expected blames such as local_device; found \"" + blame + "\"");
  }
  file.read("incidents.hook_at_end", config.hook_at_end);
  file.read_duration("incidents.hook_timeout", config.hook_timeout, 100 * kMillisecond, kHour);
  file.read_duration("incidents.hook_cooldown", config.hook_cooldown, 0, 24 * kHour);
  file.read("slurm.lifted_by", config.drains_lifted_by, {"cmwatch", "nhc", "operator"});
  read_prober_keys(file, config.prober);
  file.refuse_unknown_keys();
}

}  // namespace

Config load_config(const std::optional<std::string>& path) {
  Config config;
  if (!path && !path_exists(kDefaultConfigPath)) return config;
  ConfigReader file(path.value_or(kDefaultConfigPath));
  read_keys(file, config);
  if (config.http.tls_certificate.empty() != config.http.tls_key.empty())
    file.refuse("tls", "give both certificate and key");
  if (!config.kernel_socket.starts_with('/')) file.refuse("kernel.socket", "expected an absolute path");
  apply_listen(file, "listen", std::string(config.listen), config);
  return config;
}

void set_listen(Config& config, const std::string& listen) {
  config.listen = listen;
  if (listen == "none") return;
  const std::string_view port = port_of(listen);
  const auto number = leading_number<std::uint16_t>(port);
  const bool digits_only = port.find_first_not_of("0123456789") == std::string_view::npos;
  if (!number || !digits_only || (!listen.starts_with('[') && contains(host_of(listen), ":"))) {
    throw UsageError("expected an address like 127.0.0.1:10987, [::1]:10987 or :10987, or none; found \"" + listen +
                     "\"");
  }
  config.http.host = host_of(listen);
  config.http.port = *number;
}

std::string default_state_dir() {
  if (geteuid() == 0 || access(kSystemStateDirectory, W_OK) == 0) return kSystemStateDirectory;
  if (const char* state = std::getenv("XDG_STATE_HOME")) return std::string(state) + "/cmwatch";
  const char* home = std::getenv("HOME");
  return home != nullptr ? std::string(home) + "/.local/state/cmwatch" : kSystemStateDirectory;
}

Account service_account(const Config& config) {
  const passwd* user = getpwnam(config.user.empty() ? "cmwatch" : config.user.c_str());
  if (user == nullptr && config.user.empty()) user = getpwnam("nobody");
  if (user == nullptr)
    throw UsageError("user: there is no user \"" + (config.user.empty() ? "cmwatch" : config.user) + "\"; create it");
  if (user->pw_uid == 0) throw UsageError("user: the agent does not stay root; name another user");
  return {user->pw_name, user->pw_uid, user->pw_gid};
}

}  // namespace cmwatch
