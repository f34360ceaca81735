#include "agent/report/connection_join.h"

#include <algorithm>
#include <utility>

#include "probes/events/text.h"
#include "probes/events/time_text.h"

namespace cmwatch {
namespace {

constexpr std::size_t kMaxHostPairs = 10'000;
constexpr std::size_t kMaxListed = 20;
constexpr Nanos kClockTolerance = kMillisecond;

}  // namespace

void ConnectionJoin::add(const std::string& host, const Attempt& attempt) {
  if (attempt.subject.source.empty() || attempt.subject.destination.empty()) return;
  if (added_ == 0) only_host_ = &host;
  if (&host == only_host_) {
    backlog_.resize(std::min(added_ + 1, kGeneration));
    backlog_[added_++ % kGeneration] = attempt;
    return;
  }
  if (const std::string* first_host = std::exchange(only_host_, nullptr)) {
    for (std::size_t i = added_ - backlog_.size(); i < added_; ++i) pair(*first_host, backlog_[i % kGeneration]);
    backlog_ = std::deque<Attempt>();
  }
  pair(host, attempt);
}

void ConnectionJoin::pair(const std::string& host, const Attempt& attempt) {
  const Subject& subject = attempt.subject;
  const bool is_active = attempt.side == Side::active;
  std::string key = is_active ? subject.source + ' ' + subject.destination : subject.destination + ' ' + subject.source;
  End end{&host,
          subject.owner(),
          attempt.side,
          attempt.outcome,
          attempt.request != 0 ? attempt.request : attempt.begin,
          attempt.end};

  const auto other = unpaired_.take(key);
  if (other && other->side != attempt.side) {
    if (other->host != &host) join(is_active ? end : *other, is_active ? *other : end, key);
    return;
  }
  unpaired_.put(std::move(key), std::move(end));
}

void ConnectionJoin::join(const End& active, const End& passive, std::string_view addresses) {
  const decltype(joined_)::key_type key{*active.host, *passive.host, active.outcome, passive.outcome};
  if (joined_.size() >= kMaxHostPairs && !joined_.contains(key)) return;
  JoinedConnections& joined = joined_[key];
  if (joined.count++ == 0) {
    joined.active = {*active.host, active.owner, active.outcome};
    joined.passive = {*passive.host, passive.owner, passive.outcome};
    joined.source = take_until(addresses, ' ');
    joined.destination = addresses;
  }
  if (joined.active.owner != active.owner) joined.active.owner = "several owners";
  if (joined.passive.owner != passive.owner) joined.passive.owner = "several owners";
  compare_clocks(active, passive);
}

// A request arrives after it is sent, and before its answer comes back.
void ConnectionJoin::compare_clocks(const End& active, const End& passive) {
  const bool answered = active.outcome == Outcome::established || active.outcome == Outcome::rejected;
  if (!answered || active.outcome != passive.outcome) return;
  if (!is_calendar_time(active.request) || !is_calendar_time(passive.request)) return;
  const auto weigh = [&](const End& ahead, const End& behind, Nanos lead) {
    ClockEvidence& evidence = clocks_[{*ahead.host, *behind.host}];
    ++evidence.connections;
    if (lead <= kClockTolerance) return;
    ++evidence.impossible;
    evidence.smallest = std::min(evidence.smallest, lead);
  };
  weigh(active, passive, active.request - passive.request);
  weigh(passive, active, passive.request - active.end);
}

std::vector<JoinedConnections> ConnectionJoin::joined() const {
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

std::vector<ClockSkew> ConnectionJoin::clock_skew() const {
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
