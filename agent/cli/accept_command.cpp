#include <fcntl.h>
#include <fmt/core.h>

#include <set>

#include "agent/cli/agent_socket.h"
#include "agent/cli/commands.h"
#include "agent/sources/links/port_history.h"
#include "probes/common/files.h"
#include "probes/events/text.h"

namespace cmwatch {
namespace {

// As the history's files are named: those of the device's ports that have one, and those that the host has now.
std::set<std::string> ports_of(const std::string& device, const std::string& history) {
  std::set<std::string> ports;
  for (const std::string& file : list_directory(history)) {
    if (file.substr(0, file.rfind('.')) == device) ports.insert(file);
  }
  for (const std::string& port : list_directory("/sys/class/infiniband/" + device + "/ports"))
    ports.insert(fmt::format("{}.{}", device, port));
  return ports;
}

}  // namespace

int run_accept(const AcceptArguments& arguments) {
  const std::string device(until_any(arguments.port, "/"));
  const std::string only(after(arguments.port, "/"));
  if (device.empty() || device.starts_with('.')) throw UsageError("expected DEVICE or DEVICE/PORT, such as mlx5_3/1");
  const std::string place = state_dir_with(arguments.state_dir, "/run/ports");
  const std::string history = place + "/run/ports";
  if (!path_exists(history))
    throw std::runtime_error("no agent has kept a history of ports in " + place + "; run this as root");
  std::set<std::string> ports = ports_of(device, history);
  if (!only.empty()) std::erase_if(ports, [&](const std::string& port) { return port != device + "." + only; });
  if (ports.empty()) throw UsageError("this host has no port " + arguments.port + ", and has had none");

  // The directory is the agent's, so root follows no link in it.
  const UniqueFd directory(::open(history.c_str(), O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  for (std::string port : ports) {
    const std::string request = port + std::string(kAcceptSuffix);
    const UniqueFd file(::openat(directory.get(), request.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0644));
    if (file.get() < 0 && errno != EEXIST)
      throw std::runtime_error(errno_error("cannot write to " + history).message + "; run this as root");
    port[port.rfind('.')] = '/';
    fmt::print("Accepted {} as it is now. A running agent takes that within 2 s.\n", printable(port));
  }
  return kExitDone;
}

}  // namespace cmwatch
