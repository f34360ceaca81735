// Each connection's events, for --timeline.
#pragma once

#include <functional>
#include <map>

#include "agent/model/report.h"

namespace cmwatch {

class Timelines {
 public:
  static constexpr std::size_t kMaxConnections = 10'000;
  using Filter = std::function<bool(const Subject&, Nanos)>;

  explicit Timelines(Filter filter) : filter_(std::move(filter)) {}

  // `host` must outlive this object.
  void add(const std::string& host, std::uint64_t serial, const Subject& subject, Nanos time, std::string_view what);
  // In order of their start. Adds a warning if there were too many.
  void finish(Report& report);

 private:
  bool matches(const Timeline& timeline) const;
  void make_room();

  Filter filter_;
  std::map<std::pair<std::string_view, std::uint64_t>, Timeline> timelines_;
  bool full_ = false;
};

}  // namespace cmwatch
