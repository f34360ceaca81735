#include "agent/report/qp_join.h"

#include <algorithm>
#include <map>

#include "probes/events/address.h"

namespace cmwatch {
namespace {

constexpr std::size_t kMaxNamesakes = 3;
constexpr std::size_t kMaxFailures = 16'384;
constexpr std::size_t kMaxPairsListed = 20;

std::string key_of(std::uint32_t number, std::uint32_t remote, std::string_view first, std::string_view second = {}) {
  return (std::to_string(number) + ' ' + std::to_string(remote) + ' ').append(first).append(" ").append(second);
}

bool has_addresses(const Subject& subject) { return !subject.source.empty() && !subject.destination.empty(); }

bool may_be_equal(std::string_view a, std::string_view b) { return a.empty() || b.empty() || host_of(a) == host_of(b); }

}  // namespace

// The two numbers alone prove nothing. They count together with the two addresses, or else with the job.
void QpJoin::add(const std::string& host, const QpEnd& end) {
  if (end.failure) {
    if (failures_.size() < kMaxFailures) return failures_.push_back({&host, end, other_end(host, end)});
    ++dropped_;
    return;
  }
  const Subject& subject = end.subject;
  const auto remember = [&](std::string key) {
    auto& [ends, overflowed] = ends_.at(std::move(key));
    const auto same = std::find_if(ends.begin(), ends.end(),
                                   [&](const Known& k) { return k.host == &host && k.device == subject.device; });
    Known known{&host, subject.device, subject.owner(), subject.source, subject.destination};
    if (same != ends.end()) {
      *same = std::move(known);
    } else if (ends.size() < kMaxNamesakes) {
      ends.push_back(std::move(known));
    } else {
      overflowed = true;
    }
  };
  if (has_addresses(subject))
    remember(key_of(end.number, end.remote, host_of(subject.source), host_of(subject.destination)));
  // A unit has the same name on hosts that have nothing to do with each other.
  if (subject.workload.starts_with("slurm:")) remember(key_of(end.number, end.remote, subject.workload));
}

std::optional<QpJoin::Known> QpJoin::other_end(const std::string& host, const QpEnd& end) const {
  const Subject& subject = end.subject;
  const Namesakes* namesakes = nullptr;
  if (has_addresses(subject))
    namesakes = ends_.find(key_of(end.remote, end.number, host_of(subject.destination), host_of(subject.source)));
  if (namesakes == nullptr) namesakes = ends_.find(key_of(end.remote, end.number, subject.workload));
  if (namesakes == nullptr || namesakes->overflowed) return std::nullopt;
  std::optional<Known> only;
  for (const Known& known : namesakes->ends) {
    if (known.host == &host || !may_be_equal(known.source, subject.destination) ||
        !may_be_equal(known.destination, subject.source))
      continue;
    if (only) return std::nullopt;
    only = known;
  }
  return only;
}

std::vector<JoinedQps> QpJoin::joined() const {
  std::map<std::tuple<std::string, std::string, std::string, std::string, QpFailure>, JoinedQps> pairs;
  for (const auto& [host, end, seen_then] : failures_) {
    // The other host's clock may be ahead.
    const std::optional<Known> other = seen_then ? seen_then : other_end(*host, end);
    if (!other || !end.failure) continue;
    JoinedQps& joined = pairs[{*host, end.subject.device, *other->host, other->device, *end.failure}];
    if (joined.count++ == 0) {
      joined = {{*host, end.subject.device, end.subject.owner(), end.number},
                {*other->host, other->device, other->owner, end.remote},
                *end.failure,
                1};
    }
    if (joined.failed.owner != end.subject.owner()) joined.failed.owner = "several owners";
    if (joined.other.owner != other->owner) joined.other.owner = "several owners";
  }
  std::vector<JoinedQps> list;
  list.reserve(pairs.size());
  for (auto& [key, joined] : pairs) list.push_back(std::move(joined));
  std::stable_sort(list.begin(), list.end(), [](const auto& a, const auto& b) { return a.count > b.count; });
  list.resize(std::min(list.size(), kMaxPairsListed));
  return list;
}

}  // namespace cmwatch
