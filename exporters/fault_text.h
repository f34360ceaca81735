// A fault in words and as JSON, the same in the log, in `status` and in reports.
#pragma once

#include <functional>
#include <nlohmann/json_fwd.hpp>

#include "agent/model/fault.h"

namespace cmwatch {

// "a, b and 3 more", with the first `shown` items as `words_for` gives them; empty if there are none.
template <typename Items, typename Words = std::identity>
std::string comma_list(const Items& items, Words words_for = {}, std::size_t shown = SIZE_MAX) {
  std::string text;
  std::size_t count = 0;
  for (const auto& item : items) {
    if (++count <= shown) text.append(text.empty() ? "" : ", ").append(std::invoke(words_for, item));
  }
  return count > shown ? text + " and " + std::to_string(count - shown) + " more" : text;
}

// "local_device (sends_stuck)", or "peer_or_path (silent, suspected)".
std::string describe_verdict(const Fault& fault);
// "ucmatose[184], ucmatose[185] and 12 more"; empty if none is known.
std::string describe_owners(const Fault& fault);
// "42 destroy_timeout, 3 abandoned"; empty if there are none.
std::string describe_effects(const std::map<FindingKind, std::uint64_t>& effects);
// "gpu-017 mlx5_3, 192.0.2.9"; empty if there are none.
std::string describe_culprits(const std::vector<Culprit>& culprits);
// JSON has null for a text that is unknown.
nlohmann::ordered_json or_null(std::string_view text);
nlohmann::ordered_json culprits_json(const std::vector<Culprit>& culprits);
// `clock_offset` is added to its times.
nlohmann::ordered_json fault_json(const Fault& fault, Nanos clock_offset = 0);

}  // namespace cmwatch
