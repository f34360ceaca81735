#include "exporters/fault_text.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

namespace cmwatch {
namespace {

using Json = nlohmann::ordered_json;

std::string describe_culprit(const Culprit& culprit) {
  std::string words = culprit.host.empty() && culprit.address.empty() ? "this host" : culprit.host.text();
  for (const std::string& part : {culprit.device.text(), culprit.address.text(),
                                  culprit.process.pid != 0 ? "pid " + std::to_string(culprit.process.pid) : "",
                                  culprit.process.workload.text()}) {
    if (!part.empty() && part != culprit.host.text()) words.append(words.empty() ? "" : " ").append(part);
  }
  return words;
}

}  // namespace

std::string describe_verdict(const Fault& fault) {
  return fmt::format("{} ({}{})", name(fault.blame()), name(fault.cause),
                     fault.certainty == Certainty::suspected ? ", suspected" : "");
}

std::string describe_owners(const Fault& fault) {
  constexpr std::size_t kShown = 4;
  std::vector<std::pair<std::string, std::uint64_t>> owners(fault.owners.begin(), fault.owners.end());
  std::stable_sort(owners.begin(), owners.end(), [](const auto& a, const auto& b) { return a.second > b.second; });
  const bool has_more = std::erase_if(owners, [](const auto& owner) { return owner.first == "other"; }) > 0;
  std::string text;
  for (std::size_t i = 0; i < std::min(kShown, owners.size()); ++i)
    text.append(i == 0 ? "" : ", ").append(owners[i].first);
  if (owners.size() <= kShown) return text;
  return text + (has_more ? " and over " : " and ") + std::to_string(owners.size() - kShown) + " more";
}

std::string describe_effects(const std::map<FindingKind, std::uint64_t>& effects) {
  return comma_list(effects,
                    [](const auto& effect) { return fmt::format("{} {}", effect.second, name(effect.first)); });
}

std::string describe_culprits(const std::vector<Culprit>& culprits) {
  constexpr std::size_t kShown = 6;
  return comma_list(culprits, describe_culprit, kShown);
}

nlohmann::ordered_json or_null(std::string_view text) { return text.empty() ? Json() : Json(text); }

nlohmann::ordered_json culprits_json(const std::vector<Culprit>& culprits) {
  Json list = Json::array();
  for (const Culprit& culprit : culprits) {
    list.push_back({{"host", or_null(culprit.host.text())},
                    {"device", or_null(culprit.device.text())},
                    {"address", or_null(culprit.address.text())},
                    {"pid", culprit.process.pid == 0 ? Json() : Json(culprit.process.pid)},
                    {"workload", or_null(culprit.process.workload.text())}});
  }
  return list;
}

nlohmann::ordered_json fault_json(const Fault& fault, Nanos clock_offset) {
  Json effects = Json::object();
  for (const auto& [kind, count] : fault.effects) effects[std::string(name(kind))] = count;
  return {{"id", fault.id_text()},
          {"state", name(fault.state)},
          {"blame", name(fault.blame())},
          {"cause", name(fault.cause)},
          {"certainty", name(fault.certainty)},
          {"summary", fault.summary()},
          {"next_check", fault.next_check()},
          {"host", or_null(fault.host)},
          {"device", or_null(fault.device)},
          {"peer", or_null(fault.peer)},
          {"culprits", culprits_json(fault.culprits)},
          {"candidates", fault.candidates},
          {"device_unused", fault.is_unused},
          {"owners", fault.owners},
          {"begin", to_seconds(fault.begin + clock_offset)},
          {"end", fault.end ? Json(to_seconds(*fault.end + clock_offset)) : Json()},
          {"ending", fault.end ? or_null(fault.ending) : Json()},
          {"evidence", fault.evidence},
          {"effects", effects}};
}

}  // namespace cmwatch
