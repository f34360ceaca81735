#include "agent/report/timelines.h"

#include <algorithm>

namespace cmwatch {
namespace {

constexpr std::size_t kMaxSteps = 100;

}  // namespace

void Timelines::add(const std::string& host, std::uint64_t serial, const Subject& subject, Nanos time,
                    std::string_view what) {
  const decltype(timelines_)::key_type key{host, serial};
  if (!timelines_.contains(key)) {
    if (!full_ && timelines_.size() >= 3 * kMaxConnections) make_room();
    if (full_) return;
  }
  Timeline& timeline = timelines_[key];
  timeline.host = host;
  timeline.subject = subject;
  // The last step always stands, since it tells how the connection ended.
  if (timeline.steps.size() == kMaxSteps) {
    timeline.steps.pop_back();
    timeline.steps.back().what = "(events left out)";
  }
  timeline.steps.push_back({time, std::string(what)});
}

bool Timelines::matches(const Timeline& timeline) const {
  return !filter_ || std::any_of(timeline.steps.begin(), timeline.steps.end(),
                                 [&](const Timeline::Step& step) { return filter_(timeline.subject, step.time); });
}

// A connection's owner and device show only after its first events, so the newest that do not match yet are kept.
void Timelines::make_room() {
  std::vector<std::pair<Nanos, decltype(timelines_)::iterator>> others;
  for (auto at = timelines_.begin(); at != timelines_.end(); ++at) {
    if (!matches(at->second)) others.emplace_back(at->second.steps.back().time, at);
  }
  full_ = timelines_.size() - others.size() > kMaxConnections;
  std::sort(others.begin(), others.end(), [](const auto& a, const auto& b) { return a.first > b.first; });
  for (std::size_t i = kMaxConnections; i < others.size(); ++i) timelines_.erase(others[i].second);
}

void Timelines::finish(Report& report) {
  auto& list = report.timelines;
  for (auto& [key, timeline] : timelines_) {
    if (matches(timeline)) list.push_back(std::move(timeline));
  }
  std::stable_sort(list.begin(), list.end(),
                   [](const Timeline& a, const Timeline& b) { return a.steps.front().time < b.steps.front().time; });
  if (list.size() <= kMaxConnections) return;
  list.resize(kMaxConnections);
  report.warnings.push_back("The timeline shows only the first " + std::to_string(kMaxConnections) +
                            " connections; narrow it with a filter.");
}

}  // namespace cmwatch
