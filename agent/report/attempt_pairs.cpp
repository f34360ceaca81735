#include "agent/report/attempt_pairs.h"

#include <algorithm>
#include <utility>

#include "agent/facts/ends.h"
#include "probes/events/time_text.h"

namespace cmwatch {
namespace {

constexpr std::size_t kMaxHostPairs = 10'000;
constexpr std::size_t kMaxListed = 20;
constexpr Nanos kClockTolerance = kMillisecond;

}  // namespace

void AttemptPairs::add(const std::string& host, const Attempt& attempt) {
  if (attempt.subject.source.empty() || attempt.subject.destination.empty()) return;
  if (unpaired_.size() == 2 * kGeneration) {
    pair();
    if (unpaired_.size() > kGeneration) unpaired_.erase(unpaired_.begin(), unpaired_.end() - kGeneration);
  }
  unpaired_.push_back({&host, attempt});
}

void AttemptPairs::pair() {
  if (std::ranges::all_of(unpaired_, [&](const End& end) { return end.host == unpaired_.front().host; })) return;
  const auto end_of = [](const End& end) {
    const Subject& subject = end.attempt.subject;
    return Ends::End{subject.source.host().hash(), subject.source.port(), subject.destination.port(), end.request()};
  };
  Ends ends;
  for (const End& end : unpaired_) ends.add(end_of(end));
  ends.sort();
  for (End& active : unpaired_) {
    if (active.attempt.side != Side::active) continue;
    const Subject& ours = active.attempt.subject;
    const auto other = ends.other_end(end_of(active), ours.destination.host().hash(), [&](std::size_t place) {
      const auto& [host, theirs] = unpaired_[place];
      const bool fits = host != nullptr && theirs.side == Side::passive && theirs.subject.destination == ours.source;
      return fits ? std::optional(0) : std::nullopt;
    });
    if (!other) continue;
    End& passive = unpaired_[*other];
    if (passive.host != active.host) join(active, passive);
    active.host = passive.host = nullptr;
  }
  std::erase_if(unpaired_, [](const End& end) { return end.host == nullptr; });
}

void AttemptPairs::join(const End& active, const End& passive) {
  const std::string ours = active.attempt.subject.owner.text();
  const std::string theirs = passive.attempt.subject.owner.text();
  const decltype(joined_)::key_type key{*active.host, *passive.host, active.attempt.outcome, passive.attempt.outcome};
  if (joined_.size() >= kMaxHostPairs && !joined_.contains(key)) return;
  JoinedConnections& joined = joined_[key];
  if (joined.count++ == 0) {
    joined.active = {*active.host, ours, active.attempt.outcome};
    joined.passive = {*passive.host, theirs, passive.attempt.outcome};
    joined.source = active.attempt.subject.source.text();
    joined.destination = active.attempt.subject.destination.text();
  }
  if (joined.active.owner != ours) joined.active.owner = kSeveralOwners;
  if (joined.passive.owner != theirs) joined.passive.owner = kSeveralOwners;
  compare_clocks(active, passive);
}

// A request arrives after it is sent, and before its answer comes back.
void AttemptPairs::compare_clocks(const End& active, const End& passive) {
  const bool answered = active.attempt.outcome == Outcome::established || active.attempt.outcome == Outcome::rejected;
  if (!answered || active.attempt.outcome != passive.attempt.outcome) return;
  if (!is_calendar_time(active.request()) || !is_calendar_time(passive.request())) return;
  const auto weigh = [&](const End& ahead, const End& behind, Nanos lead) {
    ClockEvidence& evidence = clocks_[{*ahead.host, *behind.host}];
    ++evidence.connections;
    if (lead <= kClockTolerance) return;
    ++evidence.impossible;
    evidence.smallest = std::min(evidence.smallest, lead);
  };
  weigh(active, passive, active.request() - passive.request());
  weigh(passive, active, passive.request() - active.attempt.end);
}

std::vector<JoinedConnections> AttemptPairs::joined() const {
  std::vector<JoinedConnections> list;
  list.reserve(joined_.size());
  for (const auto& [key, connections] : joined_) list.push_back(connections);
  const auto rank = [](const JoinedConnections& j) {
    return std::pair(j.active.outcome != Outcome::established || j.passive.outcome != Outcome::established, j.count);
  };
  std::stable_sort(list.begin(), list.end(), [&](const auto& a, const auto& b) { return rank(a) > rank(b); });
  list.resize(std::min(list.size(), kMaxListed));
  return list;
}

std::vector<ClockSkew> AttemptPairs::clock_skew() const {
  std::vector<ClockSkew> list;
  for (const auto& [hosts, evidence] : clocks_) {
    // A port that was used again can pair the wrong ends now and then.
    if (evidence.impossible * 10 < evidence.connections) continue;
    list.push_back({std::string(hosts.first), std::string(hosts.second), evidence.smallest});
  }
  std::stable_sort(list.begin(), list.end(), [](const auto& a, const auto& b) { return a.at_least > b.at_least; });
  list.resize(std::min(list.size(), kMaxListed));
  return list;
}

}  // namespace cmwatch
