#include "agent/cli/subject_filter.h"

#include "probes/common/result.h"
#include "probes/events/address.h"
#include "probes/events/text.h"

namespace cmwatch {
namespace {

bool is_ip_or_lid(const Address& address) {
  const std::string& label = address.label().text();
  return address.is_ip() || (label.starts_with("lid-") && leading_number<std::uint16_t>(after(label, "-")));
}

}  // namespace

SubjectFilter::SubjectFilter(const std::string& peer, std::string device, std::optional<std::uint32_t> pid,
                             std::string job, const std::vector<std::string>& also_named)
    : device_(std::move(device)), pid_(pid), job_(also_named.begin(), also_named.end()) {
  job_.insert(std::move(job));
  job_.erase("");
  if (peer.empty()) return;
  peer_ = Address::of("[" + peer + "]");
  if (peer_.is_ip()) return;
  peer_ = Address::of(host_of(peer));
  port_ = leading_number<std::uint16_t>(port_of(peer));
  if (!is_ip_or_lid(peer_) || (!port_ && !port_of(peer).empty()))
    throw UsageError("--peer " + peer + ": expected an IP address, with or without a port");
}

bool SubjectFilter::operator()(const Subject& subject) const {
  return (peer_.empty() || subject.destination.host() == peer_) && (!port_ || subject.destination.port() == port_) &&
         (device_.empty() || subject.device == device_ || (subject.device.empty() && device_ == "unknown")) &&
         (job_.empty() || is_of_job(subject.owner, job_)) && (!pid_ || subject.owner.pid == *pid_);
}

}  // namespace cmwatch
