#include <fmt/core.h>

#include <cstdlib>

#include "agent/health/schedulers.h"
#include "probes/common/child_process.h"
#include "probes/common/files.h"
#include "probes/common/procfs.h"
#include "probes/events/text.h"

namespace cmwatch {
namespace {

constexpr Nanos kSlurmPatience = 15 * kSecond;
// Two of the agent's samples of a link, so that what comes back with it shows first.
constexpr Nanos kProbation = 60 * kSecond;

// Our reason ends with a checksum, so that any edit shows, even on a node that has no disk to remember it on.
std::string with_checksum(std::string_view reason) {
  std::uint16_t sum = 0;
  for (const unsigned char byte : reason) sum = static_cast<std::uint16_t>(sum * 31 + byte);
  return fmt::format("{} #{:04x}", reason, sum);
}

bool is_ours(std::string_view reason) {
  return reason.starts_with("cmwatch:") && reason == with_checksum(reason.substr(0, reason.rfind(" #")));
}

// Without who and when, and without what slurmctld itself appends.
std::string reason_in(std::string_view shown) {
  std::string_view lines = after(shown, "\n   Reason=");
  std::string_view first = take_until(lines, '\n');
  std::string reason(first.substr(0, first.ends_with(']') ? first.rfind(" [") : first.size()));
  if (lines.starts_with("          ")) reason += " " + std::string(trim(until_any(lines, "\n")));
  for (const std::string_view words : {" : Not responding", " : reboot issued", " : reboot complete"}) {
    if (const auto at = reason.find(words); at != std::string::npos) reason.erase(at, words.size());
  }
  return reason;
}

}  // namespace

NodeHealth as_nhc_must_see(NodeHealth node, const std::string& mark, bool dry_run) {
  if (node.health == Health::failed) {
    if (!dry_run && !path_exists(mark)) static_cast<void>(replace_file(mark, ""));
  } else if (path_exists(mark) && (node.health == Health::unknown || node.unfailed_for < kProbation)) {
    node.health = Health::failed;
    node.summary =
        "The node had failed, and has not been well for " + format_duration(kProbation) + " since. " + node.summary;
  } else if (!dry_run) {
    ::unlink(mark.c_str());
  }
  return node;
}

Result<std::string> tell_slurm(const NodeHealth& node, Lifter lifter, bool dry_run) {
  const bool drains = node.health == Health::failed;
  if (!drains && (node.health == Health::unknown || lifter != Lifter::cmwatch)) return std::string("changed nothing");
  const char* given = std::getenv("SLURMD_NODENAME");
  const std::string name(given != nullptr ? given : until_any(own_host_name(), "."));
  const auto shown = output_of({"scontrol", "show", "node", name}, kSlurmPatience);
  if (!shown) return shown.error();
  const auto state = until_any(after(*shown, " State="), " \n");
  if (state.empty()) return Error{"scontrol shows no state of " + name};
  const std::string reason = reason_in(*shown);
  const bool is_drained = contains(state, "DRAIN");
  if ((is_drained || !reason.empty()) && !is_ours(reason))
    return "left " + name + " as it is, for another's reason: " + printable(reason, 80);

  std::vector<std::string> update{"scontrol", "update", "NodeName=" + name};
  const std::string words = "cmwatch:" + node.brief + ": " + printable(node.summary, 200);
  const std::string ours = lifter == Lifter::nhc ? "NHC: " + words : with_checksum(words);
  if (drains && is_drained && reason == ours) return "kept " + name + " drained";
  if (drains) {
    update.insert(update.end(), {"State=DRAIN", "Reason=" + ours});
  } else if (!is_drained) {
    return std::string("changed nothing");
  } else if (contains(state, "REBOOT") || contains(state, "POWER")) {
    // `reboot ASAP` and POWER_DOWN_ASAP rely on the drain, and leave its reason as it is.
    return "kept " + name + " drained, because it is " + printable(state, 80);
  } else if (node.unfailed_for < kProbation) {
    return "kept " + name + " drained until it has been well for " + format_duration(kProbation);
  } else {
    update.emplace_back("State=UNDRAIN");  // RESUME would also revive a node that is down
  }
  if (dry_run) return drains ? "would drain " + name + ", with the reason " + ours : "would lift its drain of " + name;
  if (const auto updated = output_of(update, kSlurmPatience); !updated) return updated.error();
  return (drains ? "drained " : "lifted its drain of ") + name;
}

}  // namespace cmwatch
