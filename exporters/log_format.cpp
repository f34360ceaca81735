#include "exporters/log_format.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "exporters/fault_text.h"
#include "probes/common/procfs.h"
#include "probes/events/text.h"
#include "probes/events/time_text.h"

namespace cmwatch {
namespace {

std::string list_peers(const std::vector<PeerFailures>& peers) {
  return comma_list(peers, [](const PeerFailures& one) { return fmt::format("{} ({})", one.peer, one.failures); });
}

nlohmann::ordered_json json_of(const LogEntry::Value& value) {
  if (const auto* text = std::get_if<std::string>(&value)) return *text;
  if (const auto* number = std::get_if<std::uint64_t>(&value)) return *number;
  if (const auto* counts = std::get_if<LogEntry::Counts>(&value)) return *counts;
  auto peers = nlohmann::ordered_json::array();
  for (const auto& [peer, count] : std::get<2>(value)) peers.push_back({{"peer", peer}, {"count", count}});
  return peers;
}

std::string text_of(const LogEntry::Value& value) {
  if (const auto* text = std::get_if<std::string>(&value)) return *text;
  if (const auto* number = std::get_if<std::uint64_t>(&value)) return std::to_string(*number);
  if (std::holds_alternative<LogEntry::Counts>(value))
    return json_of(value).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  return list_peers(std::get<2>(value));
}

}  // namespace

std::string describe(const Subject& subject) {
  const auto either = [](const std::string& text, const char* missing) {
    return text.empty() ? missing : text.c_str();
  };
  const bool has_ends = !subject.source.empty() || !subject.destination.empty();
  const std::string ends =
      has_ends ? fmt::format("{} -> {} ", either(subject.source.text(), "?"), either(subject.destination.text(), "?"))
               : "";
  return fmt::format("{}device={} owner={}", ends, either(subject.device.text(), "unknown"), subject.owner.text());
}

LogEntry entry_for(const Finding& finding, Nanos wall) {
  const Subject subject = finding.subject();
  std::string message = finding.what() + ": ";
  if (!subject.source.empty() || !subject.destination.empty() || !subject.owner.process.empty()) {
    message += describe(subject) + ": ";
  } else if (!subject.device.empty()) {
    message += "device=" + subject.device.text() + ": ";
  }
  message += finding.reason + ".";
  if (!finding.next_check.empty()) message += " Next: " + finding.next_check;
  return {wall,
          severity_of(finding.kind),
          std::string(name(finding.kind)),
          std::move(message),
          {{"what", finding.what()},
           {"cause", finding.cause},
           {"reason", finding.reason},
           {"next_check", finding.next_check},
           {"source", subject.source.text()},
           {"destination", subject.destination.text()},
           {"device", subject.device.text()},
           {"pid", std::uint64_t{subject.owner.pid}},
           {"process", subject.owner.process.text()},
           {"workload", subject.owner.workload.text()},
           {"origin", std::string(name(finding.origin))},
           {"count", finding.count()},
           {"fault", finding.fact.fault != 0 ? Fault{.id = finding.fact.fault}.id_text() : ""}}};
}

LogEntry entry_for(const Suppressed& summary, Nanos wall) {
  std::string message = fmt::format("suppressed {} more of kind {}", summary.count, name(summary.kind));
  if (!summary.top_peers.empty()) message += "; top peers: " + list_peers(summary.top_peers);
  return {wall,
          severity_of(summary.kind),
          "suppressed",
          std::move(message),
          {{"of", std::string(name(summary.kind))}, {"count", summary.count}, {"top_peers", summary.top_peers}}};
}

LogEntry notice(Severity severity, std::string_view message, Nanos wall) {
  return {wall, severity, "agent", printable(message, 2048)};
}

std::string as_text(const LogEntry& entry) {
  return fmt::format("{} {} {}\n", format_utc(entry.wall), name(entry.severity), entry.message);
}

std::string as_json(const LogEntry& entry) {
  nlohmann::ordered_json line{{"time", format_utc(entry.wall)},
                              {"level", name(entry.severity)},
                              {"host", own_host_name()},
                              {"kind", entry.kind},
                              {"message", entry.message}};
  for (const auto& [key, value] : entry.fields) line[std::string(key)] = json_of(value);
  return line.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) + "\n";
}

std::vector<std::string> as_journal_fields(const LogEntry& entry) {
  constexpr std::array kSyslogPriority{6, 4, 3};
  std::vector<std::string> fields{"MESSAGE=" + entry.message,
                                  fmt::format("PRIORITY={}", kSyslogPriority[static_cast<std::size_t>(entry.severity)]),
                                  "SYSLOG_IDENTIFIER=cmwatch", "CMWATCH_KIND=" + entry.kind};
  for (const auto& [key, value] : entry.fields) {
    fields.push_back("CMWATCH_" + upper_case(key) + "=" + text_of(value));
  }
  return fields;
}

}  // namespace cmwatch
