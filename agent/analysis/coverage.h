// What can be seen, by signal. A series stands at 0 only where a source could have raised it.
#pragma once

#include "agent/analysis/ledger.h"

namespace cmwatch {

struct Visibility {
  bool whole_input = false;  // a source counts if it was ever up, as suits a recording that has ended
  bool ports_listed = false;
  bool devices_hidden = false;  // netlink and sysfs show only this network namespace's
};

void describe_coverage(const Ledger& ledger, const Visibility& sight, Snapshot& snapshot);
int destroy_coverage(const Authority& authority, bool whole_input);

}  // namespace cmwatch
