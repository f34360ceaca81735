// The configuration is never read into the bundle, so none of its secrets can be.
#include <fcntl.h>
#include <fmt/core.h>
#include <sys/klog.h>
#include <sys/stat.h>
#include <sys/utsname.h>

#include <nlohmann/json.hpp>

#include "agent/cli/agent_socket.h"
#include "agent/cli/archive_writer.h"
#include "agent/cli/commands.h"
#include "agent/cli/host_facts.h"
#include "probes/common/clock.h"
#include "probes/common/files.h"
#include "probes/events/text.h"
#include "probes/events/time_text.h"

namespace cmwatch {
namespace {

using nlohmann::json;
using OpenFiles = std::vector<std::pair<std::string, UniqueFd>>;

constexpr int kDeepestChunk = 8;

Result<std::string> kernel_messages() {
  constexpr int kReadAll = 3;
  constexpr int kBufferSize = 10;
  int size = klogctl(kBufferSize, nullptr, 0);
  std::string text(2 * static_cast<std::size_t>(std::max(size, 0)), '\0');  // each line gains a time stamp
  if (size >= 0) size = klogctl(kReadAll, text.data(), static_cast<int>(text.size()));
  if (size < 0) return errno_error("cannot read the kernel log");
  text.resize(static_cast<std::size_t>(size));
  return text;
}

// Root reads what the agent's user has written, so it follows no link and opens nothing but files and directories.
UniqueFd open_inside(int directory, const std::string& name, struct stat& info) {
  if (::fstatat(directory, name.c_str(), &info, AT_SYMLINK_NOFOLLOW) != 0) return {};
  errno = EINVAL;
  if (!S_ISREG(info.st_mode) && !S_ISDIR(info.st_mode)) return {};
  return UniqueFd(::openat(directory, name.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
}

std::vector<std::string> names_in(const UniqueFd& directory) {
  return list_directory("/proc/self/fd/" + std::to_string(directory.get()));
}

Result<> open_tree(int parent, const std::string& name, const std::string& path, int depth, OpenFiles& files) {
  struct stat info {};
  UniqueFd opened = open_inside(parent, name, info);
  if (!opened || depth > kDeepestChunk) return errno_error("cannot read " + path, opened ? ELOOP : errno);
  if (S_ISREG(info.st_mode)) {
    files.emplace_back(path, std::move(opened));
    return {};
  }
  for (const std::string& entry : names_in(opened)) {
    if (auto done = open_tree(opened.get(), entry, path + "/" + entry, depth + 1, files); !done) return done;
  }
  return {};
}

// A chunk is opened whole before any of it is written, because the agent may prune it at any time.
std::size_t add_recording(ArchiveWriter& archive, const UniqueFd& traces, std::vector<std::string>& missing) {
  std::size_t added = 0;
  std::size_t skipped = 0;
  std::string why;
  for (const std::string& chunk : names_in(traces)) {
    OpenFiles files;
    if (const auto opened = open_tree(traces.get(), chunk, "traces/" + chunk, 0, files); !opened) {
      if (skipped++ == 0) why = opened.error().message;
      continue;
    }
    for (const auto& [path, file] : files) archive.add_file(path, file.get());
    ++added;
  }
  if (skipped > 0) missing.push_back(counted(skipped, "chunk") + " of the recording: " + why);
  return added;
}

json describe_host(const std::string& state_dir, std::vector<std::string>& missing) {
  const auto reply = ask_agent({state_dir}, AgentPage::evidence);
  json incident = reply ? json::parse(*reply, nullptr, false) : json();
  if (!incident.is_object()) {
    missing.push_back("the status and the latest events: " +
                      (reply ? "the answer was cut short" : reply.error().message));
    incident = {{"version", 1}};
  }
  utsname system{};
  uname(&system);
  incident.update({{"time", format_utc(wall_now())},
                   {"host", system.nodename},
                   {"kernel", system.release},
                   {"cause", "requested"},
                   {"message", "made by `cmwatch bundle`"}});
  return incident;
}

std::string dump(const json& value) { return value.dump(2, ' ', false, json::error_handler_t::replace) + "\n"; }

}  // namespace

int run_bundle(const BundleArguments& arguments) {
  const std::string state_dir = state_dir_with(arguments.state_dir, socket_path("", AgentPage::status));
  const std::string recording = state_dir + "/traces";
  struct stat info {};
  const UniqueFd traces = open_inside(AT_FDCWD, recording, info);
  const Error unreadable = errno_error("cannot read " + recording);
  if (!traces && (arguments.state_dir || unreadable.code != ENOENT)) {
    throw UsageError(unreadable.message + (unreadable.code == EACCES ? "; run this as root, or as the agent's user"
                                                                     : "; give the agent's --state-dir"));
  }
  ArchiveWriter archive(arguments.output, "cmwatch-" + file_stamp(wall_now()));

  std::vector<std::string> missing;
  json incident = describe_host(state_dir, missing);
  if (incident.contains("missing")) missing = incident["missing"].get<std::vector<std::string>>();
  const auto messages = kernel_messages();
  if (!messages) missing.push_back("kernel messages: " + messages.error().message);
  archive.add_text("kernel-messages.txt", messages ? *messages : "");
  archive.add_text("host.json", dump(host_facts()));
  if (!traces) missing.push_back("the recording: " + unreadable.message);
  const std::size_t chunks = traces ? add_recording(archive, traces, missing) : 0;
  incident["missing"] = missing;
  archive.add_text("incident.json", dump(incident));
  archive.finish();

  for (const std::string& part : missing) fmt::print(stderr, "cmwatch: the bundle lacks {}\n", printable(part, 4096));
  fmt::print("wrote {}, with {} of the recording\n", printable(arguments.output, 4096), counted(chunks, "chunk"));
  return kExitDone;
}

}  // namespace cmwatch
