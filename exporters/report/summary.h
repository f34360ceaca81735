// Sums and sentences that the report's formats share.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "agent/model/report.h"

namespace cmwatch {

// Over all hosts; labels as in MetricSet::sum.
std::uint64_t total(const Report& report, Metric metric, MetricSet::Labels labels = {});
// The non-zero sums over all hosts, by one label.
std::vector<Tally> totals_by(const Report& report, Metric metric, Label by);
std::vector<Tally> attempts_of(const Report& report, Side side);
std::uint64_t stuck_destroys(const Report& report);
// Each pair of send and receive sizes that was negotiated.
std::set<std::pair<int, int>> inline_sizes(const Report& report);
// Stored facts give verdicts, and no counts.
bool has_counts(const Report& report);
bool timeouts_are_lower_bound(const Report& report);

struct Detail {
  std::string label;
  std::string text;
};

// The lines that follow the conclusion's summary.
std::vector<Detail> describe_conclusion(const Conclusion& conclusion);
// Only what happened, so that a source that is blind shows no zero.
std::vector<Detail> describe_totals(const Report& report);
std::vector<Detail> describe_losses(const Report& report);
// What the hosts' failures share, and how their connections and clocks fit together.
std::vector<std::string> describe_fleet(const Report& report);
std::vector<Detail> describe_fault(const Fault& fault);
std::vector<Detail> describe_finding(const FindingGroup& group);
// "at least 26", or "26".
std::string describe_count(const FindingGroup& group);
std::string describe_connection(const Subject& subject);
std::string describe_period(Nanos first, Nanos last);
// A heading for the lines that were not understood.
std::string describe_unread(const Report& report);
// "2 inputs, 3 hosts, from ... to ...".
std::string describe_scope(const Report& report);

// Rows of cells, with the columns' titles first.
using TextTable = std::vector<std::vector<std::string>>;

TextTable latency_table(const Report& report);
TextTable peers_table(const Report& report);

}  // namespace cmwatch
