#include "agent/model/fault.h"

#include <algorithm>
#include <tuple>

namespace cmwatch {
namespace {

constexpr std::size_t kMaxEvidence = 6;
constexpr std::size_t kMaxOwners = 64;

struct CauseEntry {
  Blame blame;
  Scope scope;
  int quiet_seconds;
  std::string_view summary;
  std::string_view next_check;
};
#define CMWATCH_CAUSE_ENTRY(cause, blame, scope, quiet, summary, next_check) \
  CauseEntry{Blame::blame, Scope::scope, quiet, summary, next_check},
constexpr std::array kCauses{CMWATCH_FAULT_CAUSES(CMWATCH_CAUSE_ENTRY)};

const CauseEntry& entry_of(FaultCause cause) { return kCauses[static_cast<std::size_t>(cause)]; }

// In one pass, so that a name from outside is never read as a placeholder.
std::string fill(std::string_view sentence, const Fault& fault) {
  std::string text;
  for (auto open = sentence.find('{'); open != std::string_view::npos; open = sentence.find('{')) {
    text += sentence.substr(0, open);
    sentence.remove_prefix(open);
    if (sentence.starts_with("{device}")) {
      text += fault.device.empty() ? "the device" : fault.device;
      if (!fault.device.empty() && fault.port != 0) text += " port " + std::to_string(fault.port);
    } else if (sentence.starts_with("{target}") && !fault.target.empty()) {
      text += fault.target;
    } else {
      text += fault.peer.empty() ? "the peer" : fault.peer;
    }
    sentence.remove_prefix(sentence.find('}') + 1);
  }
  return text.append(sentence);
}

bool suggests_the_peer(FindingKind kind) {
  using enum FindingKind;
  return kind == unreachable || kind == connect_stalled || kind == abandoned || kind == disconnect_timeout ||
         kind == addr_error || kind == route_error || kind == retry_storm || kind == all_peers_failing ||
         kind == neighbour_changed;
}

}  // namespace

Blame blame_of(FaultCause cause) { return entry_of(cause).blame; }
Scope scope_of(FaultCause cause) { return entry_of(cause).scope; }
Nanos quiet_period_of(FaultCause cause) { return entry_of(cause).quiet_seconds * kSecond; }

std::string Fault::summary() const { return fill(entry_of(cause).summary, *this); }
std::string Fault::next_check() const { return advice.empty() ? fill(entry_of(cause).next_check, *this) : advice; }

void Fault::add_evidence(std::string sentence) {
  if (sentence.empty() || evidence.size() >= kMaxEvidence) return;
  if (std::find(evidence.begin(), evidence.end(), sentence) == evidence.end()) evidence.push_back(std::move(sentence));
}

void Fault::add_owner(const std::string& owner, std::uint64_t count) {
  if (owner != "unknown") owners[owners.size() < kMaxOwners || owners.contains(owner) ? owner : "other"] += count;
}

void Fault::add_owner(const Subject& subject, std::uint64_t count) {
  const std::string owner = subject.owner();
  add_owner(owner, count);
  if (owners.contains(owner)) uids[owner] = subject.uid;
}

void Fault::absorb(const Fault& other) {
  uids.insert(other.uids.begin(), other.uids.end());
  for (const auto& [owner, count] : other.owners) add_owner(owner, count);
  for (const auto& [kind, count] : other.effects) effects[kind] += count;
}

bool is_worse(const Fault& a, const Fault& b) {
  return std::tuple(a.blame(), a.begin, a.serial) < std::tuple(b.blame(), b.begin, b.serial);
}

void attribute(Finding& finding, const Fault& fault) {
  finding.fault = fault.serial;
  finding.overruled = suggests_the_peer(finding.kind) &&
                      (fault.blame() == Blame::local_device || fault.cause == FaultCause::backlog_full);
  if (finding.overruled)
    finding.reason = "an effect of the fault on this host (" + std::string(name(fault.cause)) + ")";
  // A log's line says little without its neighbours.
  const bool needs_verdict = finding.is_logged() && (finding.kind == FindingKind::qp_failed ||
                                                     finding.cause == "unclear" || finding.next_check.empty());
  if (finding.overruled || needs_verdict || finding.kind == FindingKind::connection_lost)
    finding.next_check = fault.next_check();
}

}  // namespace cmwatch
