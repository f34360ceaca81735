#include "agent/sources/links/port_history.h"

#include <fnmatch.h>
#include <sys/stat.h>

#include <algorithm>
#include <utility>

#include "probes/common/files.h"
#include "probes/events/text.h"

namespace cmwatch {
namespace {

constexpr Nanos kHistoryPeriod = 2 * kSecond;
constexpr std::size_t kMaxHistories = 1024;

bool matches(const std::vector<std::string>& patterns, const std::string& device, int port) {
  return std::ranges::any_of(patterns, [&](const std::string& pattern) {
    return ::fnmatch(pattern.c_str(), (contains(pattern, "/") ? device + "/" + std::to_string(port) : device).c_str(),
                     0) == 0;
  });
}

}  // namespace

// A file is named DEVICE.PORT, and holds "1 GUID RATE": its version, the device's GUID and the best rate in Mb/s.
PortHistory::PortHistory(DiskWorker& disk, std::string directory, PortPatterns patterns, std::string classes)
    : disk_(disk), directory_(std::move(directory)), patterns_(std::move(patterns)), classes_(std::move(classes)) {
  ::mkdir(directory_.c_str(), 0755);
  for (const std::string& file : list_directory(directory_)) {
    const std::string line = read_line(directory_ + "/" + file);
    std::string_view fields = line;
    const auto number = leading_number<std::uint8_t>(file.substr(file.rfind('.') + 1));
    if (!number) continue;
    // The file's being there says that the port was used.
    if (take_until(fields, ' ') != "1") {
      damaged_.push_back(directory_ + "/" + file);
      fields = {};
    }
    ports_[{file.substr(0, file.rfind('.')), *number}] = {
        .is_stored = true,
        .guid = std::string(take_until(fields, ' ')),
        .best_rate = leading_number<std::int64_t>(fields).value_or(0)};
  }
  for (const std::string& pattern : patterns_.expect) {
    if (pattern.find_first_of("*?[") == std::string::npos)
      ports_[{std::string(until_any(pattern, "/")), leading_number<std::uint8_t>(after(pattern, "/")).value_or(1)}];
  }
}

void PortHistory::store(const PortKey& key, Port& port) const {
  port.guid = read_line(classes_ + "/infiniband/" + key.first + "/node_guid");
  port.best_rate = std::max(port.best_rate, port.rate);
  const std::string line = "1 " + port.guid + " " + std::to_string(port.best_rate) + "\n";
  disk_.post(file_of(key), [path = file_of(key), line] { static_cast<void>(replace_file(path, line)); });
  disk_.wait();
  port.is_stored = path_exists(file_of(key));
}

bool PortHistory::remove(const std::string& path) const {
  if (!path_exists(path)) return false;
  disk_.post(path, [path] { ::unlink(path.c_str()); });
  disk_.wait();
  return !path_exists(path);
}

void PortHistory::follow_rename(const std::string& device) {
  const std::string guid = read_line(classes_ + "/infiniband/" + device + "/node_guid");
  for (auto& [key, port] : ports_) {
    if (!port.is_stored || guid.empty() || port.guid != guid || path_exists(classes_ + "/infiniband/" + key.first))
      continue;
    remove(file_of(key));
    Port& renamed = ports_[{device, key.second}];
    renamed.best_rate = port.best_rate;
    store({device, key.second}, renamed);
  }
}

void PortHistory::notice(const Event& event) {
  const auto* move = event.as<QpMoved>();
  const auto* post = event.as<MadPosted>();
  const bool connects =
      (move != nullptr && move->error == 0 && move->remote != 0) || (post != nullptr && post->message == Message::rep);
  if (const auto name =
          connects ? names_.find(move != nullptr ? move->device_index : post->device_index) : names_.end();
      name != names_.end())
    used_.insert(name->second);
  if (const auto* listed = event.as<DeviceListed>()) {
    if (names_.size() >= kMaxHistories) names_.erase(names_.begin());
    names_[listed->index] = event.device;
    if (listed->has_qps) used_.insert(event.device);
  } else if (const auto* seen = event.as<DeviceSeen>()) {
    virtual_.erase(event.device);
    if (seen->present && seen->is_virtual) virtual_.insert(event.device);
    if (seen->present) follow_rename(event.device);
  } else if (const auto* port = event.as<PortListed>();
             port != nullptr && port->role != PortRole::representor && ports_.size() < kMaxHistories) {
    ports_[{event.device, port->port}].is_up = port->up;
    next_ = 0;
  } else if (const auto* sample = event.as<LinkSampled>(); sample != nullptr && sample->measure == LinkMeasure::rate) {
    ports_[{event.device, sample->port}].rate = sample->amount;
  } else if (event.is<DeviceMoving>()) {
    mover_ = event.tid;
  } else if (event.is<DeviceRemoved>() && std::exchange(mover_, 0) == event.tid &&
             event.tid != 0) {  // a container has it now
    for (const auto& [key, known] : ports_) {
      if (key.first == event.device) remove(file_of(key));
    }
  }
}

void PortHistory::poll(Nanos now, const EventSink& sink) {
  if (now < next_) return;
  next_ = now + kHistoryPeriod;
  const std::set<std::string> used = std::exchange(used_, {});
  for (auto& [key, port] : ports_) {
    const bool is_accepted = remove(file_of(key).append(kAcceptSuffix));
    if (is_accepted) remove(file_of(key));
    const bool has_file = path_exists(file_of(key));  // an operator may delete it, and a slow disk writes it late
    if (port.is_stored && !has_file) port = {.is_up = port.is_up, .rate = port.rate, .told = port.told};
    port.is_stored = has_file;
    const bool is_ignored = matches(patterns_.ignore, key.first, key.second);
    const bool begins = port.is_up && used.contains(key.first) && !virtual_.contains(key.first) && !is_ignored &&
                        port.told.is_needed == matches(patterns_.expect, key.first, key.second);
    if (port.is_stored ? port.rate > port.best_rate : begins && !is_accepted) store(key, port);
    const bool is_needed = !is_ignored && (port.is_stored || matches(patterns_.expect, key.first, key.second));
    const PortKnown known{key.second, is_needed, is_ignored, port.best_rate};
    const PortKnown before = std::exchange(port.told, known);
    if (is_accepted)
      sink({.time = now,
            .origin = Origin::agent,
            .device = key.first,
            .payload = PortKnown{key.second, is_needed, is_ignored, port.best_rate, true}});
    if (std::tie(before.is_needed, before.is_ignored, before.best_rate) !=
        std::tie(known.is_needed, known.is_ignored, known.best_rate))
      sink({.time = now, .origin = Origin::agent, .device = key.first, .payload = known});
  }
}

}  // namespace cmwatch
