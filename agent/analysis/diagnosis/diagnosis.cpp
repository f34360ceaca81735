// Opening, joining and taking over faults. peer_evidence.cpp weighs what peers do and fail to do.
#include "agent/analysis/diagnosis/diagnosis.h"

#include <algorithm>

#include "probes/events/address.h"
#include "probes/events/text.h"

namespace cmwatch {
namespace {

// A stall can look like silence for this long before it shows itself. A port says at once that it is down.
constexpr Nanos kDisguise = 10 * kSecond;
constexpr Nanos kPortsDisguise = kSecond;
constexpr Nanos kLately = 60 * kSecond;
constexpr std::size_t kMaxPeersKept = 64;

bool may_be_same_port(const Fault& fault, const std::string& device, std::uint8_t port) {
  return (fault.device.empty() || device.empty() || fault.device == device) &&
         (fault.port == 0 || port == 0 || fault.port == port);
}

const std::string& server_of(FaultCause cause, const Subject& subject) {
  return cause == FaultCause::backlog_full ? subject.source : subject.destination;
}

// One line of each kind is enough, but each sort of a driver's line tells something else.
void take_words(const Finding& finding, OpenFault& fault) {
  const bool is_first = fault.effects.empty();
  if (is_first && finding.has_own_advice) {
    fault.advice = upper_case(finding.next_check.substr(0, 1)) + finding.next_check.substr(1) + ".";
  }
  if (finding.subject.is_program) fault.job = finding.subject.process;
  const bool of_driver = finding.kind == FindingKind::driver_error;
  const bool is_told = is_first && finding.quote.empty();
  if (!fault.quoted.emplace(finding.kind, of_driver ? finding.cause : "").second || is_told) return;
  fault.add_evidence(finding.quote.empty() && of_driver ? finding.reason : finding.quote);
}

}  // namespace

Diagnosis::Diagnosis(Ledger& ledger, std::function<void(Fault&)> name_users)
    : ledger_(ledger), name_users_(std::move(name_users)), book_(ledger) {
  ledger.set_diagnosis([this](Finding& finding) { place(finding); });
}

// A port that has been down for days must not explain every failure that names no device.
OpenFault* Diagnosis::device_fault(const Subject& subject, bool any_if_unknown) {
  const bool sole = ledger_.known_devices().present().size() <= 1;
  return book_.find([&](const OpenFault& fault) {
    if (scope_of(fault.cause) != Scope::device || !may_be_same_port(fault, subject.device, subject.port)) return false;
    return !subject.device.empty() || any_if_unknown || sole || ledger_.time() - fault.begin < kLately;
  });
}

OpenFault* Diagnosis::same_fault(FaultCause cause, const Subject& subject) {
  const Scope scope = scope_of(cause);
  if (scope == Scope::device) return device_fault(subject, true);
  return book_.find([&](const OpenFault& fault) {
    if (scope_of(fault.cause) != scope || !may_be_same_port(fault, subject.device, 0)) return false;
    if (scope == Scope::peer) return fault.peer == host_of(subject.destination);
    return fault.cause == cause && (scope == Scope::host || fault.target == server_of(cause, subject));
  });
}

OpenFault* Diagnosis::open_or_join(const Evidence& evidence) {
  const auto [cause, certainty] = evidence.suggests;
  const Subject& subject = evidence.subject;
  const Scope scope = scope_of(cause);
  const bool about_peer = scope == Scope::peer || blame_of(cause) == Blame::peer_application ||
                          cause == FaultCause::no_rdma_route || cause == FaultCause::unexplained;
  const std::string peer(about_peer ? host_of(subject.destination) : "");

  OpenFault* fault = same_fault(cause, subject);
  const bool fresh = fault == nullptr;
  if (fresh) {
    fault = book_.add({.cause = cause,
                       .certainty = certainty,
                       .device = subject.device,
                       .port = scope == Scope::device ? subject.port : std::uint8_t{0},
                       .peer = peer,
                       .target = scope == Scope::target ? server_of(cause, subject) : "",
                       .begin = evidence.since,
                       .known = ledger_.time()});
    if (fault == nullptr) return nullptr;
  }
  if (fault->device.empty()) fault->device = subject.device;
  if (fault->peer != peer) fault->peer.clear();
  if (certainty == Certainty::observed) fault->certainty = certainty;
  if (scope == Scope::host && fault->peers.size() < kMaxPeersKept) fault->peers.emplace(host_of(subject.destination));
  // One sentence of each sort: the hundredth retry says no more than the first.
  if (fault->causes_seen.emplace(cause, certainty).second) fault->add_evidence(evidence.sentence);
  if (fault->owners.empty()) fault->add_owner(subject, 0);
  if (!fresh) return fault;

  if (fault->is_local() && note_ && ledger_.time() - note_->since < kLately &&
      may_be_same_port(*fault, note_->subject.device, 0)) {
    fault->add_evidence(note_->sentence);
  }
  if (scope == Scope::device && certainty == Certainty::observed) name_users_(*fault);
  book_.announce(*fault);
  if (scope == Scope::device) take_over(*fault);
  return fault;
}

void Diagnosis::take_over(OpenFault& local) {
  const Nanos disguise = local.cause == FaultCause::port_down ? kPortsDisguise : kDisguise;
  const auto disguised = [&](const OpenFault& other) {
    return other.certainty == Certainty::suspected || other.known > local.begin - disguise;
  };
  while (OpenFault* other = book_.find([&](const OpenFault& candidate) {
    return may_be_local_device(candidate.cause) && may_be_same_port(local, candidate.device, 0) &&
           (disguised(candidate) || !candidate.device.empty());
  })) {
    const bool is_effect = disguised(*other) || local.cause == FaultCause::qp_failures;
    if (is_effect) {
      local.absorb(*other);
      other->taken_over_by = local.serial;
    }
    local.holds.merge(other->holds);
    book_.end(*other, local.begin,
              std::string(is_effect ? "it was an effect of" : "it is now hidden by") + " a fault on this host (" +
                  std::string(name(local.cause)) + ")");
  }
}

void Diagnosis::hold(const Evidence& evidence, std::uint64_t number) {
  if (!ledger_.selects(evidence.subject)) return;
  const FaultCause cause = evidence.suggests.cause;
  OpenFault* fault = may_be_local_device(cause) ? device_fault(evidence.subject, true) : nullptr;
  // A suspicion adds nothing to what is known.
  if (evidence.suggests.certainty == Certainty::suspected && scope_of(cause) == Scope::device)
    fault = device_fault(evidence.subject, true);
  if (fault == nullptr) fault = open_or_join(evidence);
  if (fault == nullptr) return;
  fault->holds.emplace(cause, evidence.subject.device, number);
  fault->last_evidence = std::max(fault->last_evidence, ledger_.time());
}

void Diagnosis::release(const HoldKey& key, std::string ending, Nanos patience, std::optional<Nanos> when) {
  OpenFault* fault = book_.find([&](const OpenFault& candidate) { return candidate.holds.contains(key); });
  if (fault == nullptr) return;
  fault->holds.erase(key);
  const Nanos time = when.value_or(ledger_.time());
  if (scope_of(fault->cause) == Scope::device) last_troubled_[ledger_.known_device_label(fault->device)] = time;
  // What other evidence says of it, such as a failed send, still stands.
  const bool doubted = fault->ending == kWentQuiet && fault->due > time + patience;
  if (doubted) return book_.expect_end(*fault, fault->last_evidence, fault->due - fault->last_evidence, kWentQuiet);
  book_.expect_end(*fault, time, patience, std::move(ending));
}

void Diagnosis::sends_work(const std::string& device, std::uint8_t port) {
  if (posts_are_hidden()) last_sent_[ledger_.known_device_label(device)] = {ledger_.time()};
  if (book_.empty()) return;
  OpenFault* fault = device_fault({.device = device, .port = port}, false);
  if (fault == nullptr || fault->ending != kWentQuiet) return;
  const bool only_sends = std::all_of(fault->causes_seen.begin(), fault->causes_seen.end(), [](const auto& seen) {
    return seen.first != FaultCause::firmware && seen.first != FaultCause::qp_failures;
  });
  if (!only_sends) return;
  last_troubled_[ledger_.known_device_label(fault->device)] = ledger_.time();
  book_.expect_end(*fault, ledger_.time(), kRelapse, "sends complete again");
}

void Diagnosis::device_gone(const std::string& device, std::string ending) {
  OpenFault* fault = book_.find([&](const OpenFault& candidate) {
    return scope_of(candidate.cause) == Scope::device && candidate.device == device;
  });
  if (fault == nullptr) return;
  // A destroy that hangs keeps it open, and the removal waiting.
  std::erase_if(fault->holds, [](const HoldKey& key) { return std::get<2>(key) < kFirstDestroyHold; });
  book_.expect_end(*fault, ledger_.time(), kRelapse, std::move(ending));
}

void Diagnosis::rename_device(const std::string& from, const std::string& to) {
  book_.for_each([&](OpenFault& fault) {
    if (fault.device == from) fault.device = to;
    for (const auto& [cause, device, number] : std::exchange(fault.holds, {})) {
      // The port tracker goes by the name of today; the others keep the one that they held with.
      const bool follows = device == from && (cause == FaultCause::port_down || cause == FaultCause::qp1_error);
      fault.holds.emplace(cause, follows ? to : device, number);
    }
  });
}

void Diagnosis::note(const std::string& device, const std::string& sentence) {
  note_ = Evidence{.subject = {.device = device}, .since = ledger_.time(), .sentence = sentence};
  OpenFault* fault = book_.find(
      [&](const OpenFault& candidate) { return candidate.is_local() && may_be_same_port(candidate, device, 0); });
  if (fault != nullptr) fault->add_evidence(sentence);
}

void Diagnosis::place(Finding& finding) {
  const auto suggestion = suggested_by(finding);
  if (!suggestion && book_.empty()) return;
  const bool hangs = finding.kind == FindingKind::destroy_timeout || finding.kind == FindingKind::hung_task;
  const bool is_proof =
      suggestion && scope_of(suggestion->cause) == Scope::device && suggestion->certainty == Certainty::observed;
  OpenFault* fault = !is_proof && follows_from_device_fault(finding) ? device_fault(finding.subject, hangs) : nullptr;
  if (fault == nullptr && suggestion) fault = weigh(finding, *suggestion);
  if (fault == nullptr) fault = explaining(finding);
  if (fault == nullptr) return;
  if (finding.is_logged()) take_words(finding, *fault);
  attribute(finding, *fault);
  if (finding.kind == FindingKind::incident_end || finding.kind == FindingKind::peer_down) return;
  fault->effects[finding.kind] += finding.count;
  fault->add_owner(finding.subject, finding.count);
}

OpenFault* Diagnosis::weigh(const Finding& finding, const Suggestion& suggestion) {
  const Evidence evidence{suggestion, finding.subject,
                          finding.asked != 0 ? std::min(finding.asked, finding.time) : finding.time,
                          finding.what() + ": " + finding.reason};
  if (blame_of(suggestion.cause) == Blame::peer_application) return weigh_refusal(finding, evidence);
  if (suggestion.cause == FaultCause::retry_exceeded) {
    if (OpenFault* local = weigh_spread(evidence, finding.is_logged())) return local;
  }
  if (blame_of(suggestion.cause) == Blame::peer_or_path) return weigh_silence(evidence);
  OpenFault* fault = open_or_join(evidence);
  if (fault != nullptr) book_.expect_end(*fault, finding.time, quiet_period_of(suggestion.cause), kWentQuiet);
  return fault;
}

// For a finding that is no evidence of its own.
OpenFault* Diagnosis::explaining(const Finding& finding) {
  const Subject& subject = finding.subject;
  if (finding.kind == FindingKind::destroy_timeout || finding.kind == FindingKind::hung_task ||
      finding.kind == FindingKind::incident_end) {
    return same_fault(
        finding.cause == name(Cause::unacked_events) ? FaultCause::unacked_event : FaultCause::destroy_hang, subject);
  }
  if (finding.kind == FindingKind::rejected && finding.incoming) {  // the other end of what our own client meets
    return book_.find(
        [&](const OpenFault& fault) { return fault.cause == FaultCause::refused && fault.target == subject.source; });
  }
  if (!follows_from_silence(finding)) return nullptr;
  return book_.find([&](const OpenFault& fault) {
    if (fault.cause == FaultCause::backlog_full)
      return fault.target == subject.destination || fault.target == subject.source;
    if (scope_of(fault.cause) != Scope::peer || !may_be_same_port(fault, subject.device, 0)) return false;
    return fault.peer == host_of(subject.destination) || finding.kind == FindingKind::retry_storm;
  });
}

void Diagnosis::start_afresh() {
  finish();
  book_.end_all("the host was restarted");
  retries_.clear();
  refusals_.clear();
  ended_.clear();
  contacts_ = {};
  worked_.clear();
  last_troubled_.clear();
  last_sent_.clear();
}

void Diagnosis::finish() { book_.finish(); }

}  // namespace cmwatch
