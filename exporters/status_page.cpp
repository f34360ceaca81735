#include "exporters/status_page.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "exporters/fault_text.h"
#include "exporters/log_format.h"
#include "probes/common/clock.h"
#include "probes/events/text.h"
#include "probes/events/time_text.h"

namespace cmwatch {
namespace {

using nlohmann::json;

double age_in_seconds(Nanos age) { return to_seconds(std::max<Nanos>(age, 0) / kMillisecond * kMillisecond); }

json counts_by_state(const MetricSet& metrics, Metric metric) {
  json counts = metrics.sum_by(metric, Label::state);
  for (json& count : counts) count = count.get<std::uint64_t>();
  return counts;
}

std::string text(const json& item, const char* key) { return item.at(key).get<std::string>(); }

// An empty list means "none" only where something could have been seen.
std::string heading(const char* title, std::size_t count, const json& coverage) {
  if (coverage == 0 && count == 0) return fmt::format("{}: unknown, no source can see them\n", title);
  return fmt::format("{}: {}{}\n", title, count == 0 ? "none" : std::to_string(count),
                     coverage == 1 ? " (partial coverage)" : "");
}

std::string join_counts(const json& counts, bool with_numbers) {
  constexpr std::size_t kShown = 6;
  const auto words = [&](const auto& item) { return (with_numbers ? item.value().dump() + " " : "") + item.key(); };
  return comma_list(counts.items(), words, kShown);
}

std::string fault_text(const json& fault) {
  std::string out = fmt::format("  {} ({}, {}), for {:.1f} s: {}\n", text(fault, "blame"), text(fault, "cause"),
                                text(fault, "certainty"), fault.at("seconds").get<double>(), text(fault, "summary"));
  for (const json& sentence : fault.at("evidence")) out += "    evidence: " + sentence.get<std::string>() + "\n";
  if (!fault.at("owners").empty()) out += "    hits:     " + join_counts(fault.at("owners"), false) + "\n";
  if (!fault.at("effects").empty()) out += "    effects:  " + join_counts(fault.at("effects"), true) + "\n";
  return out + "    next:     " + text(fault, "next_check") + "\n    id:       " + fault.value("id", "unknown") + "\n";
}

std::string recent_text(const json& faults) {
  constexpr std::size_t kShown = 5;
  if (faults.empty()) return {};
  std::string out = fmt::format("Earlier faults, of the last 24 hours: {}\n", faults.size());
  for (std::size_t i = 0; i < std::min(faults.size(), kShown); ++i) {
    const json& fault = faults[i];
    out += fmt::format("  {} UTC, {}: {} ({}): {}\n",
                       format_event_time(static_cast<Nanos>(fault.at("begin").get<double>()) * kSecond, 0),
                       text(fault, "state"), text(fault, "blame"), text(fault, "cause"), text(fault, "summary"));
  }
  return out;
}

// One line for each owner and peer, the oldest first.
std::string grouped_text(const json& items, std::string (*detail)(const json&)) {
  constexpr std::size_t kMaxLines = 20;
  std::vector<std::pair<std::string, std::size_t>> groups;
  std::map<std::string, std::size_t> places;
  for (const json& item : items) {
    const Subject subject{
        text(item, "source"),
        text(item, "destination"),
        text(item, "device"),
        0,
        {.pid = item.at("pid"), .process = text(item, "process"), .workload = text(item, "workload")}};
    const std::string key =
        fmt::format("{} {} {}", subject.owner.text(), subject.destination.host_text(), subject.device.text());
    const auto [place, first] = places.try_emplace(key, groups.size());
    if (first)
      groups.emplace_back(
          fmt::format("  {:6.1f} s  {} {}", item.at("seconds").get<double>(), describe(subject), detail(item)), 0);
    ++groups[place->second].second;
  }
  std::string out;
  for (std::size_t i = 0; i < std::min(groups.size(), kMaxLines); ++i) {
    out +=
        groups[i].first + (groups[i].second > 1 ? fmt::format(", and {} more like it\n", groups[i].second - 1) : "\n");
  }
  if (groups.size() > kMaxLines)
    out += fmt::format("  and {} more owners or peers: see --format json\n", groups.size() - kMaxLines);
  return out;
}

std::string sight_text(const json& status) {
  std::string out = "Coverage:";
  for (const auto& [level, words] : {std::pair{2, "whole host"}, {1, "partial"}, {0, "blind"}}) {
    std::string signals;
    for (const auto& [signal, value] : status.at("coverage").items()) {
      if (value == level) signals += (signals.empty() ? "" : ", ") + signal;
    }
    if (!signals.empty()) out += fmt::format("\n  {:12}{}", words, signals);
  }
  for (const json& limit : status.value("qp_limits", json::array()))
    out += fmt::format("\n  {:12}{}", "qps", limit.get<std::string>());
  std::string up;
  std::string down;
  for (const auto& [source, state] : status.at("sources").items()) {
    const std::string detail = text(state, "detail");
    if (state.at("up")) up += (up.empty() ? "" : ", ") + source;
    if (state.at("up") && !detail.empty()) down += fmt::format("  {} is partly down: {}\n", source, detail);
    if (!state.at("up")) down += fmt::format("  {} is down{}\n", source, detail.empty() ? "" : ": " + detail);
  }
  return out + "\nSources up: " + (up.empty() ? "none" : up) + "\n" + down;
}

}  // namespace

json subject_json(const Subject& subject, Nanos age) {
  return {{"source", subject.source.text()},         {"destination", subject.destination.text()},
          {"device", subject.device.text()},         {"pid", subject.owner.pid},
          {"process", subject.owner.process.text()}, {"workload", subject.owner.workload.text()},
          {"seconds", age_in_seconds(age)}};
}

json series_json(const MetricSet& metrics, Metric metric) {
  const auto names = label_names(metric);
  json all = json::array();
  for (const auto& [key, series] : metrics.family(metric)) {
    json item{{"value", static_cast<std::uint64_t>(series.value)}};
    for (std::size_t i = 0; i < key.size(); ++i) item[std::string(names[i])] = key[i];
    all.push_back(std::move(item));
  }
  return all;
}

json status_json(const Snapshot& snapshot, Nanos now, bool with_stacks) {
  json status{
      {"version", kStatusVersion}, {"stuck", json::array()}, {"pending", json::array()}, {"top_peers", json::array()}};
  status["only_own"] = snapshot.only_own;
  status["faults"] = json::array();
  for (const Fault& fault : snapshot.faults) {
    json item = fault_json(fault, wall_now() - now);
    item["seconds"] = age_in_seconds(now - fault.begin);
    status["faults"].push_back(std::move(item));
  }
  status["ports"] = {{"devices", snapshot.metrics.family(Metric::device_info).size()},
                     {"known", snapshot.ports.known},
                     {"active", snapshot.ports.active},
                     {"awaiting_manager", snapshot.ports.awaiting_manager},
                     {"awaited", snapshot.ports.awaited},
                     {"unchanged_seconds", (now - snapshot.ports.changed) / kSecond}};
  status["recent"] = json::array();
  for (const Fault& fault : snapshot.recent) status["recent"].push_back(json(fault_json(fault, wall_now() - now)));
  for (const StuckDestroy& stuck : snapshot.stuck) {
    json item = subject_json(stuck.subject, now - stuck.since);
    item.update({{"tid", stuck.tid},
                 {"cause", name(stuck.cause)},
                 {"prior_state", stuck.prior_state},
                 {"timeouts", stuck.timeouts}});
    if (with_stacks) item["stack"] = stuck.stack;
    status["stuck"].push_back(std::move(item));
  }
  for (const PendingConnect& pending : snapshot.pending) {
    json item = subject_json(pending.subject, now - pending.since);
    item["side"] = name(pending.side);
    status["pending"].push_back(std::move(item));
  }
  for (const auto& [peer, failures] : snapshot.top_peers)
    status["top_peers"].push_back({{"peer", peer}, {"failures", failures}});
  status["connections"] = counts_by_state(snapshot.metrics, Metric::connections);
  status["qps"] = counts_by_state(snapshot.metrics, Metric::qps);
  status["qp_limits"] = snapshot.qp_limits;
  for (const json& series : series_json(snapshot.metrics, Metric::coverage))
    status["coverage"][text(series, "signal")] = series["value"];
  for (const auto& [source, up, detail] : snapshot.sources)
    status["sources"][std::string(name(source))] = {{"up", up}, {"detail", detail}};
  return status;
}

std::string status_text(const json& status) {
  const json& coverage = status.at("coverage");
  std::string out = heading("Faults", status.at("faults").size(), coverage.at("connections"));
  for (const json& fault : status.at("faults")) out += fault_text(fault);
  out += recent_text(status.value("recent", json::array()));
  out += heading("Stuck destroys", status.at("stuck").size(), coverage.at("destroy_timeouts"));
  out += grouped_text(status.at("stuck"), [](const json& item) {
    return fmt::format("cause={} state={} timeouts={}", text(item, "cause"), text(item, "prior_state"),
                       item.at("timeouts").dump());
  });
  const json& connections = status.at("connections");
  out += heading("Pending connects", connections.value("connecting", 0U), coverage.at("connections"));
  out += grouped_text(status.at("pending"), [](const json& item) { return "side=" + text(item, "side"); });
  if (!connections.empty()) {
    out += fmt::format("Established: {}; listening: {}\n", connections.value("established", 0),
                       connections.value("listening", 0));
  }
  if (const json qps = status.value("qps", json::object()); !qps.empty()) {
    out += fmt::format("QPs: {} ready, {} in error\n", qps.value("ready", 0), qps.value("error", 0));
  }
  if (status.value("only_own", false))
    return out + "Of other users' faults and connections you see none; root and the agent's group do.\n" +
           sight_text(status);
  out += heading("Top failing peers", status.at("top_peers").size(), coverage.at("connections"));
  for (const json& item : status.at("top_peers"))
    out += fmt::format("  {:>8}  {}\n", item.at("failures").dump(), text(item, "peer"));
  return out + sight_text(status);
}

}  // namespace cmwatch
