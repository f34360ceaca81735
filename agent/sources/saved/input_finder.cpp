#include "agent/sources/saved/input_finder.h"

#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>

#include "agent/sources/saved/input_limits.h"
#include "probes/common/files.h"
#include "probes/events/text.h"

namespace cmwatch {
namespace {

namespace fs = std::filesystem;

constexpr int kBundleVersion = 1;
constexpr const char* kManifest = "incident.json";
constexpr const char* kBundleLog = "kernel-messages.txt";

// Keeps the manifest's version alone, and so needs no memory for the rest, however it is nested.
std::optional<std::string> version_in(const std::string& manifest) {
  using Json = nlohmann::json;
  struct TooDeep {};
  const auto keep = [](int depth, Json::parse_event_t event, const Json& value) {
    if (depth > 64) throw TooDeep{};
    return event != Json::parse_event_t::key || value == "version";
  };
  try {
    const Json top = Json::parse(manifest, keep, false);
    return top.contains("version") ? std::optional(top["version"].dump()) : std::nullopt;
  } catch (const TooDeep&) {
    return std::nullopt;
  }
}

// With its slash; empty at the top.
std::string directory_of(const std::string& name) { return name.substr(0, name.rfind('/') + 1); }

std::string_view base_name(std::string_view name) { return name.substr(name.rfind('/') + 1); }

// Moves out what is below `top`, and takes `top` off its names.
FileTree take_below(FileTree& tree, const std::string& top) {
  FileTree below;
  for (auto at = tree.lower_bound(top); at != tree.end() && at->first.starts_with(top); at = tree.erase(at)) {
    below.emplace(at->first.substr(top.size()), std::move(at->second));
  }
  return below;
}

// The directories of a sosreport that hold logs.
FileTree sosreport_files(const fs::path& top) {
  FileTree tree;
  for (const char* directory : {"sos_commands/logs/", "sos_commands/kernel/", "var/log/"}) {
    for (const std::string& file : list_directory(top / directory)) {
      std::error_code error;
      const fs::path path = top / directory / file;
      if (fs::is_regular_file(path, error)) tree[directory + file] = {path, path};
    }
  }
  return tree;
}

// Hidden directories are left out, and links to directories are not followed.
FileTree files_below(const fs::path& top, ReadLog& log) {
  FileTree tree;
  std::error_code error;
  for (fs::recursive_directory_iterator at(top, fs::directory_options::skip_permission_denied, error), end;
       !error && at != end; at.increment(error)) {
    std::error_code ignored;
    const fs::path& path = at->path();
    if (at->is_regular_file(ignored)) {
      tree[path.lexically_relative(top)] = {path, path};
    } else if (path.filename().string().starts_with('.')) {
      at.disable_recursion_pending();
    } else if (at->is_directory(ignored) && (at->is_symlink(ignored) || ::access(path.c_str(), R_OK | X_OK) != 0)) {
      log.warnings.add("skipped " + path.string() +
                       (at->is_symlink(ignored) ? ", a link to a directory" : ", which cannot be read"));
    }
    if (tree.size() > limit::kMembers)
      throw InputRefused(top.string() + " holds more than " + counted(limit::kMembers, "file"));
  }
  if (error) log.warnings.add("skipped the rest of " + top.string() + ": " + error.message());
  return tree;
}

// A damaged one is known by the stream files beside it.
bool is_trace_metadata(const FileTree& tree, const std::string& member) {
  if (base_name(member) != "metadata") return false;
  const std::string directory = directory_of(member);
  for (auto at = tree.lower_bound(directory); at != tree.end() && at->first.starts_with(directory); ++at) {
    if (directory_of(at->first) != directory) continue;
    std::array<char, 6> start{};
    std::ifstream(at->second.path, std::ios::binary).read(start.data(), start.size());
    for (const std::string_view magic : {"\x57\x1d\xd1\x75", "\x75\xd1\x1d\x57", "/* CTF", "\xc1\x1f\xfc\xc1"}) {
      if (std::string_view(start.data(), start.size()).starts_with(magic)) return true;
    }
  }
  return false;
}

bool is_job_output(std::string_view name) {
  return name.starts_with("slurm-") || name.ends_with(".out") || name.ends_with(".err");
}

std::string below(const std::string& name, const std::string& top) {
  return top.empty() ? name : name + "/" + top.substr(0, top.size() - 1);
}

}  // namespace

void InputFinder::add(const std::string& path) {
  std::error_code error;
  if (path != "-" && fs::is_directory(path, error)) return add_directory(path);
  add_file({path, path == "-" ? "standard input" : path}, true);
}

void InputFinder::add_file(const InputFile& file, bool named) {
  std::error_code error;
  const auto real = file.path == "-" ? fs::path() : fs::canonical(file.path, error);
  if (!seen_.insert(real.empty() ? file.path : real.string()).second) return;
  const auto before = std::tuple(log_.bytes_in_all, log_.bytes_read, log_.bytes_given, log_.bytes_unpacked);
  std::unique_ptr<ByteReader> reader;
  try {
    reader = std::make_unique<ByteReader>(file, log_);
  } catch (const InputRefused&) {
    throw;
  } catch (const InputError&) {
    if (named) throw;
    return logs.push_back({file});  // it fails again when it is read, and is skipped then
  }
  if (reader->is_archive()) {
    const std::size_t known = found();
    add_tree(unpacker_.unpack(*reader), file.name);
    if (named && found() == known) throw InputError(file.name + " holds no CTF trace and no log");
    return;
  }
  if (reader->can_reopen()) {
    reader.reset();
    std::tie(log_.bytes_in_all, log_.bytes_read, log_.bytes_given, log_.bytes_unpacked) = before;
  }
  logs.push_back({file, named, std::move(reader)});
}

void InputFinder::add_directory(const std::string& path) {
  if (::access(path.c_str(), R_OK | X_OK) != 0) throw InputError(errno_error("cannot read " + path).message);
  const fs::path top(path);
  if (path_exists(top / "sos_commands")) return add_sosreport(sosreport_files(top), path);
  const std::size_t known = found();
  add_tree(files_below(top, log_), path);
  if (found() == known) throw InputError(path + " holds no CTF trace (a directory with a `metadata` file) and no log");
}

void InputFinder::add_tree(FileTree tree, const std::string& name) {
  std::erase_if(tree, [](const auto& file) { return base_name(file.first).starts_with('.'); });
  // Sorted, so an outer one takes those inside it along.
  std::set<std::string> sos_tops;
  std::set<std::string> bundle_tops;
  for (const auto& [member, file] : tree) {
    const auto commands = ("/" + member).find("/sos_commands/");
    if (commands != std::string::npos) sos_tops.insert(member.substr(0, commands));
    if (base_name(member) == kManifest) bundle_tops.insert(directory_of(member));
  }
  for (const auto& top : sos_tops) {
    if (const auto report = take_below(tree, top); !report.empty()) add_sosreport(report, below(name, top));
  }
  for (const auto& top : bundle_tops) {
    if (const auto bundle = take_below(tree, top); bundle.contains(kManifest)) add_bundle(bundle, below(name, top));
  }
  if (add_traces(tree)) {
    log_.inputs.push_back({printable(name, 1024), "ctf"});
    return pass_over_logs(tree);
  }
  for (const auto& [member, file] : tree) add_file(file, false);
}

// A kernel log beside a recording could tell its events again. A job's output is joined with them.
void InputFinder::pass_over_logs(const FileTree& tree) {
  for (const auto& [member, file] : tree) {
    const bool of_trace = tree.contains(directory_of(member) + "metadata") || member.ends_with(".idx");
    const bool of_agent = contains("/" + member, "/run/");  // in its state directory
    std::error_code error;
    if (of_trace || of_agent || fs::is_empty(file.path, error)) continue;
    if (is_job_output(base_name(member))) {
      add_file(file, false);
    } else {
      log_.warnings.add("skipped " + file.name + ", which lies beside a recording; name it by itself to have it read");
    }
  }
}

bool InputFinder::add_traces(const FileTree& tree) {
  const std::size_t known = traces.size();
  for (const auto& [member, file] : tree) {
    if (is_trace_metadata(tree, member)) traces.push_back(fs::path(file.path).parent_path());
  }
  return traces.size() > known;
}

void InputFinder::add_bundle(const FileTree& bundle, const std::string& name) {
  const InputFile& manifest = bundle.at(kManifest);
  const auto version = version_in(read_file(manifest.path, std::size_t{64} << 20).value_or(""));
  if (!version) {
    log_.warnings.add("skipped " + manifest.name + ", which is damaged");
  } else if (*version != std::to_string(kBundleVersion)) {
    throw InputError(manifest.name + " has version " + printable(*version, 64) + "; this cmwatch reads version " +
                     std::to_string(kBundleVersion));
  }
  if (add_traces(bundle)) return log_.inputs.push_back({printable(name, 1024), "bundle"});
  if (const auto messages = bundle.find(kBundleLog); messages != bundle.end()) return add_file(messages->second, true);
  log_.warnings.add("skipped " + name + ", which has neither traces nor " + kBundleLog);
}

void InputFinder::add_sosreport(const FileTree& report, const std::string& name) {
  Sosreport found{name, std::vector<std::vector<InputFile>>(3)};
  for (const auto& [member, file] : report) {
    const bool is_journal =
        member.starts_with("sos_") && contains(member, "/logs/journalctl_--no-pager") && !contains(member, "verbose");
    const bool is_syslog = member.starts_with("var/log/messages") || member.starts_with("var/log/syslog") ||
                           member.starts_with("var/log/kern.log");
    if (is_journal) found.ways[0].push_back(file);
    if (is_syslog) found.ways[1].push_back(file);
    if (member == "sos_commands/kernel/dmesg") found.ways[2].push_back(file);
  }
  std::erase_if(found.ways, [](const auto& way) { return way.empty(); });
  if (found.ways.empty()) throw InputError(name + " is a sosreport with no journal, syslog or dmesg");
  sosreports.push_back(std::move(found));
}

}  // namespace cmwatch
