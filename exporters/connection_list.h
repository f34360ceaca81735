// What `cmwatch connections` shows. The agent sends one line for each, because there may be hundreds of thousands.
#pragma once

#include <cstdio>
#include <functional>
#include <optional>
#include <vector>

#include "agent/model/connection_row.h"
#include "probes/common/result.h"

namespace cmwatch {

struct ConnectionList {
  int connections_coverage = 0;  // as in cmwatch_coverage
  int qps_coverage = 0;
  Nanos time = 0;
  bool only_own = false;  // other users' are left out
  std::vector<ConnectionRow> rows{};
};

void encode_row(const ConnectionRow& row, std::string& out);
// After the rows, so that a reply that was cut short shows.
void encode_end(const ConnectionList& list, std::string& out);
// Keeps the rows that `wanted` accepts, by device and peer.
Result<ConnectionList> decode_connections(std::string_view reply, const std::function<bool(const Subject&)>& wanted);

void print_connections_text(const ConnectionList& list, std::FILE* out);
void print_connections_json(const ConnectionList& list, std::FILE* out);

}  // namespace cmwatch
