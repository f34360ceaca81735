#include "agent/model/fault.h"

#include <algorithm>
#include <charconv>
#include <tuple>

#include "probes/events/text.h"

namespace cmwatch {
namespace {

constexpr std::size_t kMaxEvidence = 6;
constexpr std::size_t kMaxOwners = 64;

struct CauseEntry {
  std::string_view summary;
  std::string_view next_check;
};
#define CMWATCH_CAUSE_ENTRY(cause, blame, summary, next_check) CauseEntry{summary, next_check},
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
    } else if ((sentence.starts_with("{target}") || fault.peer.empty()) && !fault.target.empty()) {
      text += fault.target;
    } else {
      text += fault.peer.empty() ? "the peer" : fault.peer;
    }
    sentence.remove_prefix(sentence.find('}') + 1);
  }
  return text.append(sentence);
}

// For a peer that is silent. Empty where the usual checks, which are RoCE's, hold.
std::string_view path_checks(std::string_view peer) {
  if (!lower_case(peer).starts_with("lid") || peer.size() < 5 || !leading_number(peer.substr(4))) return {};
  return "Check that the peer and its link are up, then the fabric: the subnet manager's log, `ibqueryerrors` and "
         "`iblinkinfo`.";
}

bool only_slows(const Fault& fault) {
  return fault.cause == FaultCause::lossy || (only_degrades(fault.cause) && fault.effects.empty());
}

bool suggests_the_peer(FindingKind kind) {
  using enum FindingKind;
  return kind == unreachable || kind == connect_stalled || kind == abandoned || kind == disconnect_timeout ||
         kind == addr_error || kind == route_error || kind == retry_storm || kind == all_peers_failing ||
         kind == neighbour_changed;
}

}  // namespace

std::string Fault::id_text() const {
  std::array<char, 16> digits{};
  return {digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), id, 16).ptr};
}

std::string Fault::summary() const { return fill(entry_of(cause).summary, *this); }

std::string Fault::next_check() const {
  if (!advice.empty()) return advice;
  const std::string_view of_fabric = blame() == Blame::peer_or_path ? path_checks(peer) : "";
  return fill(of_fabric.empty() ? entry_of(cause).next_check : of_fabric, *this);
}

void Fault::add_evidence(std::string sentence) {
  if (sentence.empty() || evidence.size() >= kMaxEvidence) return;
  if (std::find(evidence.begin(), evidence.end(), sentence) == evidence.end()) evidence.push_back(std::move(sentence));
}

void Fault::add_owner(const Owner& who, std::uint64_t count) {
  if (who.empty()) return;
  const std::string owner = who.text();
  const bool has_room = owners.size() < kMaxOwners || owners.contains(owner);
  owners[has_room ? owner : "other"] += count;
  if (has_room) uids[owner] = who.uid;
}

bool only_degrades(FaultCause cause) {
  using enum FaultCause;
  return cause == link_errors || cause == link_slow || cause == paused || cause == module_hot || cause == pcie_slow;
}

bool does_more_harm(const Fault& a, const Fault& b) {
  const auto harm = [](const Fault& f) {
    // A call that fails after a peer was lost may fail for that, so a mere suspicion of set-up takes its turn by time.
    const bool may_follow = f.blame() == Blame::local_setup && f.certainty == Certainty::suspected;
    return std::tuple(only_slows(f), f.state, -static_cast<std::int64_t>(f.hosts_hit),
                      may_follow ? Blame::peer_or_path : f.blame(), f.begin, f.cause);
  };
  if (harm(a) != harm(b)) return harm(a) < harm(b);
  return std::tie(a.host, a.device, a.peer, a.target) < std::tie(b.host, b.device, b.peer, b.target);
}

void attribute(Finding& finding, const Fault& fault) {
  finding.fact.fault = fault.id;
  finding.overruled = suggests_the_peer(finding.kind) &&
                      (fault.blame() == Blame::local_device || fault.cause == FaultCause::backlog_full);
  if (finding.overruled)
    finding.reason =
        "this says nothing of the peer, because of the fault on this host (" + std::string(name(fault.cause)) + ")";
  // A log's line says little without its neighbours.
  const bool needs_verdict =
      finding.is_logged() && (finding.kind == FindingKind::qp_failed || finding.kind == FindingKind::call_failed ||
                              finding.fact.kind == FactKind::unexplained || finding.next_check.empty());
  if (finding.overruled || needs_verdict ||
      (fault.blame() == Blame::local_setup && fault.cause <= FaultCause::bad_gid) ||
      finding.kind == FindingKind::connection_lost)
    finding.next_check = fault.next_check();
}

}  // namespace cmwatch
