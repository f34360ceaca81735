// Which ports have carried RDMA, and their best rates, across reboots. Each has a file.
#pragma once

#include <map>
#include <set>

#include "agent/sources/disk_worker.h"
#include "agent/sources/host_source.h"

namespace cmwatch {

struct PortPatterns {
  std::vector<std::string> ignore{};  // "DEVICE" or "DEVICE/PORT", with the shell's wildcards
  std::vector<std::string> expect{};
};

// `cmwatch accept` leaves an empty file, named as the port's with this after it, and the agent takes it.
inline constexpr std::string_view kAcceptSuffix = ".accept";

class PortHistory final : public HostSource {
 public:
  PortHistory(DiskWorker& disk, std::string directory, PortPatterns patterns, std::string classes = "/sys/class");

  void poll(Nanos now, const EventSink& sink) override;
  void notice(const Event& event) override;
  // The files that it found and could not read.
  const std::vector<std::string>& damaged() const { return damaged_; }

 private:
  using PortKey = std::pair<std::string, std::uint8_t>;
  struct Port {
    bool is_up = false;
    bool is_stored = false;
    std::string guid{};
    std::int64_t rate = 0;
    std::int64_t best_rate = 0;
    PortKnown told{};
  };

  std::string file_of(const PortKey& key) const {
    return directory_ + "/" + key.first + "." + std::to_string(key.second);
  }
  void store(const PortKey& key, Port& port) const;
  // False if there was no such file, or if it is still there.
  bool remove(const std::string& path) const;
  void follow_rename(const std::string& device);

  DiskWorker& disk_;
  const std::string directory_;
  const PortPatterns patterns_;
  const std::string classes_;
  std::map<PortKey, Port> ports_;
  std::map<std::uint32_t, std::string> names_;
  std::set<std::string> virtual_;
  std::set<std::string> used_;  // since the last poll
  std::vector<std::string> damaged_;
  std::uint32_t mover_ = 0;
  Nanos next_ = 0;
};

}  // namespace cmwatch
