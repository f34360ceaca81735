#include "agent/analysis/selection.h"

namespace cmwatch {

bool is_selected(const Verdict& verdict, const AnalysisOptions& options) {
  bool selected = !options.filter;
  verdict.for_each_fact([&](const Fact& fact) { selected = selected || is_selected(fact, options); });
  return selected;
}

bool is_selected(const Fact& fact, const AnalysisOptions& options) {
  if (!options.filter) return true;
  const Nanos nearest = std::max(fact.known, std::min(options.since, fact.open ? kLatestTime : fact.last));
  if (options.filter(fact.subject(), nearest)) return true;
  if (!fact.qps || nearest < options.since || nearest > options.until) return false;
  Subject subject = fact.subject();
  for (const auto& [owner, qps, connected] : fact.qps->owners) {
    subject.owner = owner;
    for (const QpRef& qp : qps) {
      subject.destination = {qp.peer, 0};
      if (options.filter(subject, nearest)) return true;
    }
  }
  return false;
}

}  // namespace cmwatch
