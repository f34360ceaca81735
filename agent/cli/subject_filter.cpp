#include "agent/cli/subject_filter.h"

#include <arpa/inet.h>

#include "agent/model/fact.h"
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
