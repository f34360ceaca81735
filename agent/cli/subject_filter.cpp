#include "agent/cli/subject_filter.h"

#include <arpa/inet.h>

#include "probes/common/result.h"
#include "probes/events/address.h"
#include "probes/events/text.h"

namespace cmwatch {
namespace {

// In the spelling that events use.
std::optional<std::string> canonical_address(std::string_view text) {
  if (text.starts_with("lid-") && leading_number<std::uint16_t>(after(text, "-"))) return std::string(text);
  for (const int family : {AF_INET, AF_INET6}) {
    in6_addr binary{};
    AddressText spelled{};
    if (::inet_pton(family, std::string(text).c_str(), &binary) != 1) continue;
    return ::inet_ntop(family, &binary, spelled.data(), spelled.size());
  }
  return std::nullopt;
}

// "4711", "slurm:4711", "nfs-server.service", a pod's name with or without its namespace, or a program's.
bool is_of_job(const Subject& subject, const std::set<std::string, std::less<>>& job) {
  for (std::string_view words = subject.workload; !words.empty();) {
    const auto word = take_until(words, ' ');
    if (job.contains(word) ||
        (!word.starts_with("rank:") && (job.contains(after(word, ":")) || job.contains(after(word, "/")))))
      return true;
    // The output of an array's task is named slurm-4711_3.out.
    if (word.starts_with("slurm:") && job.contains(until_any(after(word, ":"), "_+"))) return true;
  }
  return job.contains(subject.process);
}

}  // namespace

SubjectFilter::SubjectFilter(const std::string& peer, std::string device, std::optional<std::uint32_t> pid,
                             std::string job, const std::vector<std::string>& also_named)
    : device_(std::move(device)), pid_(pid), job_(also_named.begin(), also_named.end()) {
  job_.insert(std::move(job));
  job_.erase("");
  if (peer.empty()) return;
  auto address = canonical_address(peer);
  if (!address) {
    address = canonical_address(host_of(peer));
    port_ = port_of(peer);
  }
  if (!address) throw UsageError("--peer " + peer + ": expected an IP address, with or without a port");
  peer_ = *address;
}

bool SubjectFilter::operator()(const Subject& subject) const {
  return (peer_.empty() || host_of(subject.destination) == peer_) &&
         (port_.empty() || port_of(subject.destination) == port_) &&
         (device_.empty() || subject.device == device_ || (subject.device.empty() && device_ == "unknown")) &&
         (job_.empty() || is_of_job(subject, job_)) && (!pid_ || subject.pid == *pid_);
}

}  // namespace cmwatch
