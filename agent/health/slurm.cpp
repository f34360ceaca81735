#include <cstdlib>

#include "agent/health/schedulers.h"
#include "probes/common/child_process.h"
#include "probes/common/procfs.h"
#include "probes/events/text.h"

namespace cmwatch {
namespace {

constexpr std::string_view kOurs = "cmwatch:";
constexpr Nanos kSlurmPatience = 15 * kSecond;
// Two of the agent's samples of a link, so that what comes back with it shows first.
constexpr Nanos kProbation = 60 * kSecond;

}  // namespace

Result<std::string> tell_slurm(const NodeHealth& node, bool dry_run) {
  if (node.health == Health::unknown) return std::string("changed nothing");
  const char* given = std::getenv("SLURMD_NODENAME");
  const std::string name(given != nullptr ? given : until_any(own_host_name(), "."));
  const auto shown = output_of({"scontrol", "show", "node", name}, kSlurmPatience);
  if (!shown) return shown.error();
  const auto state = until_any(after(*shown, " State="), " \n");
  if (state.empty()) return Error{"scontrol shows no state of " + name};
  std::string_view reason = until_any(after(*shown, "\n   Reason="), "\n");
  reason = reason.substr(0, reason.ends_with(']') ? reason.rfind(" [") : reason.size());  // Slurm adds who and when
  const bool is_drained = contains(state, "DRAIN");
  if ((is_drained || !reason.empty()) && !reason.starts_with(kOurs))
    return "left " + name + " as it is, for another's reason: " + printable(reason, 80);

  std::vector<std::string> update{"scontrol", "update", "NodeName=" + name};
  const std::string ours = std::string(kOurs) + node.brief + ": " + printable(node.summary, 200);
  if (node.health == Health::failed && is_drained && reason == ours) return "kept " + name + " drained";
  if (node.health == Health::failed) {
    update.insert(update.end(), {"State=DRAIN", "Reason=" + ours});
  } else if (!is_drained) {
    return std::string("changed nothing");
  } else if (node.unfailed_for < kProbation) {
    return "kept " + name + " drained until it has been well for " + format_duration(kProbation);
  } else {
    update.emplace_back("State=UNDRAIN");  // RESUME would also revive a node that is down
  }
  const bool drains = node.health == Health::failed;
  if (dry_run) return drains ? "would drain " + name + ", with the reason " + ours : "would lift its drain of " + name;
  if (const auto updated = output_of(update, kSlurmPatience); !updated) return updated.error();
  return (drains ? "drained " : "lifted its drain of ") + name;
}

}  // namespace cmwatch
