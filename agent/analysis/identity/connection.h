// One life of one CM id, and the bounded table that holds them.
#pragma once

#include <algorithm>
#include <unordered_map>
#include <vector>

#include "agent/analysis/identity/census.h"

namespace cmwatch {

struct Connection {
  Subject subject{};
  std::uint64_t serial = 0;  // keys are reused; this is not
  Nanos begin = 0;
  Nanos request = 0;
  IdState state = IdState::idle;
  Side side = Side::active;
  bool resolved = false;  // it has an address; without a request it is only a look-up
  bool datagram = false;
  bool stalled = false;
  bool message_posted = false;
  bool answered = false;      // the peer has replied to its request
  bool message_left = false;  // its request or reply is known to have left this host
  bool adopted = false;       // `request` is only when we first saw it
  bool retried = false;
  bool lost = false;  // its end is among the facts
  Census::Seat seat{};
};

// Makes room in a table that is full by dropping the oldest eighth, so that the search is rare. The counts survive:
// an id that turns up again is adopted in mid-life.
template <typename Table, typename Leaving>
void make_room(Table& table, Ledger& ledger, Leaving leaving) {
  if (table.size() < ledger.options().max_ids) return;
  std::vector<std::uint64_t> serials;
  serials.reserve(table.size());
  for (const auto& [key, entry] : table) serials.push_back(entry.serial);
  const auto last = serials.begin() + static_cast<std::ptrdiff_t>(serials.size() / 8);
  std::nth_element(serials.begin(), last, serials.end());
  const auto evicted = std::erase_if(table, [&](const auto& item) {
    if (item.second.serial <= *last) leaving(item.second);
    return item.second.serial <= *last;
  });
  ledger.anomaly(Anomaly::id_evicted, static_cast<double>(evicted));
}

template <typename Table>
void make_room(Table& table, Ledger& ledger) {
  make_room(table, ledger, [](const auto& /*entry*/) {});
}

}  // namespace cmwatch
