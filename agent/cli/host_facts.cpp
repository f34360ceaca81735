#include "agent/cli/host_facts.h"

#include <sys/utsname.h>

#include <filesystem>
#include <future>
#include <nlohmann/json.hpp>

#include "probes/common/files.h"
#include "probes/common/signals.h"
#include "probes/events/event.h"
#include "probes/events/text.h"

namespace cmwatch {
namespace {

using nlohmann::json;

constexpr Nanos kSysfsPatience = 10 * kSecond;

json texts_in(const std::string& directory, std::initializer_list<const char*> files) {
  json texts = json::object();
  for (const char* file : files) {
    if (const std::string text = read_line(directory + file); !text.empty()) texts[file] = trim(text);
  }
  return texts;
}

json numbers_in(const std::string& directory) {
  json numbers = json::object();
  for (const std::string& file : list_directory(directory)) {
    if (const auto value = leading_number<std::uint64_t>(read_line(directory + file))) numbers[file] = *value;
  }
  return numbers;
}

json gids_of(const std::string& port) {
  json gids = json::object();
  for (const std::string& index : list_directory(port + "gids")) {
    const std::string gid = read_line(port + "gids/" + index);
    if (gid.find_first_not_of("0:") == std::string::npos) continue;
    json& entry = gids[index] = {{"gid", gid}, {"type", read_line(port + "gid_attrs/types/" + index)}};
    const std::string netdev = read_line(port + "gid_attrs/ndevs/" + index);
    if (netdev.empty()) continue;
    entry["netdev"] = netdev;
    entry.update(texts_in("/sys/class/net/" + netdev + "/", {"mtu", "operstate"}));
  }
  return gids;
}

json device_facts(const std::string& name) {
  const std::string device = "/sys/class/infiniband/" + name + "/";
  json facts = texts_in(device, {"fw_ver", "board_id", "hca_type", "hw_rev", "node_type", "node_guid"});
  std::error_code error;
  const auto driver = std::filesystem::read_symlink(device + "device/driver", error);
  if (!error) facts["driver"] = driver.filename().string();
  facts["ports"] = json::object();
  for (const std::string& port_number : list_directory(device + "ports")) {
    const std::string port = device + "ports/" + port_number + "/";
    json& entry = facts["ports"][port_number] =
        texts_in(port, {"state", "phys_state", "link_layer", "rate", "lid", "sm_lid"});
    entry["gids"] = gids_of(port);
    for (const std::string& group : list_directory(port)) {
      if (group.ends_with("counters") || group.starts_with("cm_")) entry[group] = numbers_in(port + group + "/");
    }
  }
  return facts;
}

// ib_core, and every module that uses it.
json module_versions() {
  json modules = json::object();
  std::vector<std::string> names = list_directory("/sys/module/ib_core/holders");
  if (path_exists("/sys/module/ib_core")) names.emplace_back("ib_core");
  for (const std::string& name : names)
    modules[name] = texts_in("/sys/module/" + name + "/", {"version", "srcversion", "taint"});
  return modules;
}

}  // namespace

json host_facts() {
  std::map<std::string, std::future<json>> answers;
  for (const std::string& name : list_directory("/sys/class/infiniband")) {
    std::packaged_task<json()> task([name] { return device_facts(name); });
    answers[name] = task.get_future();
    if (!start_background_thread("cmwatch-facts", std::move(task))) throw std::runtime_error("cannot start a thread");
  }
  json devices = json::object();
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::nanoseconds(kSysfsPatience);
  for (auto& [name, answer] : answers) {
    const bool answered = answer.wait_until(deadline) == std::future_status::ready;
    devices[name] =
        answered ? answer.get() : json{{"error", "no answer from sysfs in " + format_duration(kSysfsPatience)}};
  }
  utsname system{};
  uname(&system);
  const std::string release = read_file("/etc/os-release").value_or({});
  return {{"versions",
           {{"cmwatch", CMWATCH_VERSION},
            {"system", until_any(after(release, "PRETTY_NAME=\""), "\"\n")},
            {"kernel", system.release},
            {"kernel_build", system.version},
            {"machine", system.machine},
            {"modules", module_versions()}}},
          {"devices", std::move(devices)}};
}

}  // namespace cmwatch
