#include "agent/analysis/qp/setup_failures.h"

#include <cerrno>
#include <cstring>

#include "agent/analysis/qp/verbs_errors.h"
#include "probes/events/status.h"

namespace cmwatch {
namespace {

// "3 (192.0.2.1)", for the first RoCE v2 entry that routers forward.
std::string usable_gid(const DeviceRegistry& devices, const Name& device) {
  const auto present = devices.present().find(device);
  if (present == devices.present().end()) return {};
  for (const auto& [place, gid] : present->second.gids) {
    if (gid.type == GidType::v2 && !gid.address.starts_with("fe80:"))
      return std::to_string(place.second) + " (" + gid.address + ")";
  }
  return {};
}

void blame_gid(const DeviceRegistry& devices, Finding& finding) {
  const std::string usable = usable_gid(devices, finding.fact.device);
  finding.fact.kind = FactKind::gid_unusable;
  finding.cause = "bad_gid";
  finding.advise(usable.empty() ? "give the device's interface an address: it has no RoCE v2 GID that can be routed"
                                : "use GID index " + usable + ", which is RoCE v2, or let the program choose");
}

}  // namespace

void report_failed_call(Ledger& ledger, const Event& event, const VerbsFailed& failed) {
  Subject subject = owned_connection_of(event);
  subject.device = ledger.known_devices().sole_device();  // the call's handler does not show it
  VerbsMeaning meaning = explain_call(failed.call, failed.error);
  const bool is_limited = failed.locked_limit >= 0 && failed.locked_limit != INT64_MAX;
  // With no limit, or far below it, it is the adapter or the host that lacks the memory.
  const bool is_far_below =
      failed.asked >= 0 && failed.pinned >= 0 && failed.asked < (failed.locked_limit / 2 - failed.pinned / 2);
  if (meaning.fact == FactKind::memlock_reached && failed.error == ENOMEM &&
      (failed.locked_limit == INT64_MAX || is_far_below))
    meaning = {FactKind::no_resources, "no_resources", "it is not the limit on locked memory",
               "check free memory, and the kernel log for a limit of the adapter"};
  std::string reason =
      describe_errno(failed.error) + (meaning.reason.empty() ? "" : ": ") + std::string(meaning.reason);
  if (is_limited && failed.error != EFAULT) reason += "; limit " + format_size(failed.locked_limit);
  if (failed.asked >= 0)
    reason += (is_limited && failed.error != EFAULT ? ", asked for " : "; asked for ") + format_size(failed.asked);
  if (failed.pinned > 0) reason += ", with " + format_size(failed.pinned) + " pinned";
  const char* error = strerrorname_np(failed.error);
  ledger.tally(Metric::verbs_failures, subject, failed.call,
               error != nullptr ? std::string_view(error) : kUnknownLabel);
  Finding finding = ledger.finding(meaning.fact, subject,
                                   {.kind = FindingKind::call_failed,
                                    .about = "ibv_" + std::string(name(failed.call)),
                                    .cause = std::string(meaning.cause),
                                    .reason = std::move(reason)});
  finding.fact.status = -failed.error;
  finding.advise(meaning.next_check);
  ledger.report(std::move(finding));
}

void explain_move(const DeviceRegistry& devices, const QpMoved& move, Finding& finding) {
  const bool sets_path = move.to == QpState::rtr;
  const VerbsMeaning meaning = explain_call(VerbsCall::modify_qp, !sets_path && move.error != EINVAL ? 0
                                                                  : means_no_route(-move.error)      ? ENETUNREACH
                                                                                                     : move.error);
  const QpSetup& setup = move.setup;
  finding.fact.status = -move.error;
  finding.fact.kind = fact_of_failed_move(meaning, -move.error, FactKind::peer_symptom);
  finding.cause = name(QpFailure::setup);
  finding.reason += describe_errno(move.error);
  finding.next_check = meaning.next_check;
  if (meaning.fact == FactKind::gid_unusable) {
    finding.reason += ": GID index " + (setup.gid_index ? std::to_string(*setup.gid_index) : "?") + " is empty";
    return blame_gid(devices, finding);
  }
  if (sets_path && move.error != EINVAL && !meaning.reason.empty()) finding.reason.append(": ").append(meaning.reason);
  if (sets_path) blame_link_local_gid(devices, setup, finding);
}

std::string describe_setup(const QpSetup& setup) {
  if (setup.mtu == 0) return {};
  const std::string type = setup.gid_type ? " (" + std::string(name(*setup.gid_type)) + ")" : "";
  return "; it was connected with an MTU of " + std::to_string(setup.mtu) +
         (setup.gid_index ? " and GID index " + std::to_string(*setup.gid_index) + type : "");
}

bool blame_link_local_gid(const DeviceRegistry& devices, const QpSetup& setup, Finding& finding) {
  const Address& source = finding.fact.source;
  if (!setup.gid_index || !source.is_link_local() || usable_gid(devices, finding.fact.device).empty()) return false;
  finding.reason +=
      "; GID index " + std::to_string(*setup.gid_index) + " is " + source.text() + ", which is link-local";
  // Between two link-local addresses on one segment it would work, so the peer may be the cause.
  if (finding.fact.peer.is_link_local()) finding.fact.grade = Grade::inferred;
  blame_gid(devices, finding);
  return true;
}

}  // namespace cmwatch
