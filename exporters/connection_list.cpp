#include "exporters/connection_list.h"

#include <fmt/compile.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "exporters/status_page.h"
#include "probes/events/text.h"

namespace cmwatch {
namespace {

// A subject's text has been through printable(), and so holds no tab and no newline.
constexpr std::string_view kEnd = "end of version 1\t";

template <typename Number>
Number take_number(std::string_view& line) {
  return leading_number<Number>(take_until(line, '\t')).value_or(0);
}

ConnectionRow decode_row(std::string_view line) {
  ConnectionRow row;
  row.state = from_name<IdState>(take_until(line, '\t'));
  row.qp = take_number<std::uint32_t>(line);
  row.remote_qp = take_number<std::uint32_t>(line);
  row.qp_in_error = take_number<int>(line) != 0;
  row.failed = take_number<int>(line) != 0;
  row.since = take_number<Nanos>(line);
  row.older = take_number<int>(line) != 0;
  Subject& subject = row.subject;
  subject.owner.pid = take_number<std::uint32_t>(line);
  const auto text = [&] { return printable(take_until(line, '\t'), 1024); };
  for (Endpoint* end : {&subject.source, &subject.destination}) *end = text();
  for (Name* name : {&subject.device, &subject.owner.process, &subject.owner.workload}) *name = text();
  return row;
}

std::string_view qp_state(const ConnectionRow& row) { return row.qp_in_error ? "error" : "ready"; }

std::string_view state_of(const ConnectionRow& row) {
  if (row.failed) return "failed";
  return row.state ? name(*row.state) : qp_state(row);
}

Nanos age_of(const ConnectionRow& row, const ConnectionList& list) { return std::max<Nanos>(list.time - row.since, 0); }

std::string age_text(Nanos age) {
  const auto seconds = age / kSecond;
  if (seconds < 120) return fmt::format("{}s", seconds);
  if (seconds < 7200) return fmt::format("{}m", seconds / 60);
  return seconds < 172'800 ? fmt::format("{}h", seconds / 3600) : fmt::format("{}d", seconds / 86'400);
}

using Cells = std::array<std::string, 7>;

Cells cells_of(const ConnectionRow& row, const ConnectionList& list) {
  const auto known = [](const std::string& text) { return text.empty() ? "?" : text; };
  return {std::string(state_of(row)),
          (row.older ? ">" : "") + age_text(age_of(row, list)),
          known(row.subject.device.text()),
          known(row.subject.source.text()),
          known(row.subject.destination.text()),
          row.qp != 0 ? fmt::format("{}:{}", row.qp, row.remote_qp) : "-",
          row.subject.owner.text()};
}

void print_limit(std::FILE* out, int coverage, const char* what) {
  if (coverage == 2) return;
  fmt::print(out, "{} {} missing: `cmwatch doctor` says why.\n", what, coverage == 0 ? "are" : "may be");
}

}  // namespace

void encode_row(const ConnectionRow& row, std::string& out) {
  const Subject& subject = row.subject;
  fmt::format_to(std::back_inserter(out), FMT_COMPILE("{}\t{}\t{}\t{:d}\t{:d}\t{}\t{:d}\t{}\t{}\t{}\t{}\t{}\t{}\n"),
                 row.state ? name(*row.state) : "", row.qp, row.remote_qp, row.qp_in_error, row.failed, row.since,
                 row.older, subject.owner.pid, subject.source.text(), subject.destination.text(), subject.device.text(),
                 subject.owner.process.text(), subject.owner.workload.text());
}

void encode_end(const ConnectionList& list, std::string& out) {
  out +=
      fmt::format("{}{}\t{}\t{}\t{:d}\n", kEnd, list.connections_coverage, list.qps_coverage, list.time, list.only_own);
}

Result<ConnectionList> decode_connections(std::string_view reply, const std::function<bool(const Subject&)>& wanted) {
  ConnectionList list;
  while (reply.ends_with('\n')) {
    std::string_view line = take_until(reply, '\n');
    if (!line.starts_with(kEnd)) {
      if (ConnectionRow row = decode_row(line); wanted(row.subject)) list.rows.push_back(std::move(row));
      continue;
    }
    line.remove_prefix(kEnd.size());
    list.connections_coverage = take_number<int>(line);
    list.qps_coverage = take_number<int>(line);
    list.time = take_number<Nanos>(line);
    list.only_own = take_number<int>(line) != 0;
    const auto order = [](const ConnectionRow& row) {
      return std::tuple(row.subject.device, row.subject.destination.host(), row.since, row.qp);
    };
    std::sort(list.rows.begin(), list.rows.end(), [&](const auto& a, const auto& b) { return order(a) < order(b); });
    return list;
  }
  return Error{"the agent's answer was cut short; see whether it is stopped, and read its log"};
}

void print_connections_text(const ConnectionList& list, std::FILE* out) {
  const Cells titles{"STATE", "AGE", "DEVICE", "SOURCE", "PEER", "QP:REMOTE", "OWNER"};
  std::array<std::size_t, std::tuple_size_v<Cells>> widths{};
  const auto measure = [&](const Cells& cells) {
    for (std::size_t i = 0; i < cells.size(); ++i) widths[i] = std::max(widths[i], cells[i].size());
  };
  const auto print = [&](const Cells& cells) {
    for (std::size_t i = 0; i + 1 < cells.size(); ++i) fmt::print(out, "{:{}}  ", cells[i], widths[i]);
    fmt::print(out, "{}\n", cells.back());
  };
  measure(titles);
  for (const ConnectionRow& row : list.rows) measure(cells_of(row, list));
  print(titles);
  for (const ConnectionRow& row : list.rows) print(cells_of(row, list));
  print_limit(out, list.connections_coverage, "Connections made with the CM");
  print_limit(out, list.qps_coverage, "QPs");
  if (list.only_own) fmt::print(out, "Only your own are shown. Root and the agent's group see everyone's.\n");
}

void print_connections_json(const ConnectionList& list, std::FILE* out) {
  using nlohmann::json;
  fmt::print(out, R"({{"version": 1, "only_own": {}, "coverage": {{"connections": {}, "qps": {}}}, "connections": [)",
             list.only_own, list.connections_coverage, list.qps_coverage);
  const char* separator = "\n";
  for (const ConnectionRow& row : list.rows) {
    const auto of_qp = [&](json value) { return row.qp != 0 ? std::move(value) : json(); };
    json item = subject_json(row.subject, age_of(row, list));
    item["state"] = state_of(row);
    item["older"] = row.older;
    item["cm_state"] = row.state ? json(name(*row.state)) : json();
    item["qp"] = of_qp(row.qp);
    item["remote_qp"] = of_qp(row.remote_qp);
    item["qp_state"] = of_qp(qp_state(row));
    fmt::print(out, "{}  {}", std::exchange(separator, ",\n"), item.dump());
  }
  fmt::print(out, "\n]}}\n");
}

}  // namespace cmwatch
