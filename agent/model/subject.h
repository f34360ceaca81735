// Whose something is, and which connection it is about. What is unknown is empty or 0. Every name is printable.
#pragma once

#include <set>

#include "agent/model/address.h"
#include "probes/events/event.h"

namespace cmwatch {

struct Owner {
  std::uint32_t pid = 0;
  std::uint32_t uid = kUnknownUser;
  Name process{};           // or the kernel module, with pid 0
  Name workload{};          // "unit:…", "slurm:…" or "pod:…", and " netns:…" outside the host's namespace
  bool is_program = false;  // it is known from its own log, which may give no pid
  bool is_claim = false;    // an unprivileged program said so of itself

  bool empty() const { return pid == 0 && process.empty() && workload.empty(); }
  bool is_kernel() const { return pid == 0 && !is_program && !process.empty(); }
  // "ucmatose[184] slurm:77", "nvme_rdma (kernel)" or "unknown".
  std::string text() const;
  auto operator<=>(const Owner&) const = default;
};

struct Subject {
  Endpoint source{};
  Endpoint destination{};
  Name device{};
  std::uint8_t port = 0;  // the device's
  Owner owner{};

  bool stays_on_host() const { return !source.empty() && source.without_port() == destination.without_port(); }
};

// What its processes have in common on all their hosts: "slurm:4711", the stem of a pod's name, a unit, or the program.
Name job_of(const Owner& owner);
// Each as a user may give it: "4711", "slurm:4711", "nfs-server.service", a pod's name with or without its namespace,
// or a program's.
using JobNames = std::set<std::string, std::less<>>;
bool is_of_job(const Owner& owner, const JobNames& job);

}  // namespace cmwatch
