#include "agent/report/host_records.h"

#include <algorithm>

#include "agent/judge/judge.h"
#include "agent/judge/wording.h"

namespace cmwatch {
namespace {

// An agent names the owners of its QPs within this of its start.
constexpr Nanos kFirstListing = 15 * kSecond;

// What the facts say of the job, process, peer or device that was asked about.
struct Asked {
  bool has_subject = false;
  bool has_owner = false;  // it is a job or a process
  bool is_seen = false;
  std::map<Name, Owner> owners{};  // one on each host
  std::set<std::uint32_t> uids{};
  Nanos connected = kLatestTime;        // its first QP
  std::set<std::string> strangers{};    // its peers that no host has
  std::map<Name, Nanos> unconnected{};  // when a process of it was first seen whose QPs were never seen to connect
};

Asked find_asked(Facts facts, const Placed& placed, const AnalysisOptions& options) {
  Asked asked{.has_subject = options.filter && !options.filter({}, options.since)};
  asked.is_seen = !asked.has_subject;
  std::set<std::pair<Name, std::uint32_t>> connecting;
  std::vector<const Fact*> holding;
  for (const Fact* fact : asked.has_subject ? facts : Facts()) {
    if (fact->kind == FactKind::has_address ? !options.filter(fact->subject(), options.since)
                                            : !is_selected(*fact, options))
      continue;
    asked.is_seen = true;
    if (fact->owner.empty()) continue;
    if (asked.owners.empty()) {
      Fact ownerless = *fact;
      ownerless.owner = {};
      ownerless.qps = nullptr;
      asked.has_owner = !options.filter(ownerless.subject(), options.since) &&
                        (fact->qps == nullptr || options.filter(fact->subject(), options.since));
    }
    asked.owners.try_emplace(fact->host, fact->owner);
    asked.uids.insert(fact->owner.uid);
    if (fact->kind == FactKind::has_qps) holding.push_back(fact);
    if (fact->kind != FactKind::connected_with) continue;
    connecting.emplace(fact->host, fact->owner.pid);
    asked.connected = std::min(asked.connected, fact->begin);
    if (!asked.has_owner || !fact->qps || fact->qps->owners.empty() || fact->owner.is_kernel()) continue;
    for (const QpRef& qp : fact->qps->owners.front().qps) {
      if (!qp.peer.empty() && placed.find(qp.peer, *fact, &qp) == nullptr) asked.strangers.insert(qp.peer.text());
    }
  }
  for (const Fact* fact : holding) {
    if (!connecting.contains({fact->host, fact->owner.pid})) asked.unconnected.try_emplace(fact->host, fact->begin);
  }
  return asked;
}

HostRecord record_of(const Host& host, const Asked& asked, const AnalysisOptions& options) {
  HostRecord record{.name = host.text(), .was_asked_in_vain = host.is_absent};
  for (const Fact* fact : host.context) {
    if (fact->kind == FactKind::unwatched) {
      const std::uint32_t uid = fact->owner.uid;
      const bool may_be_ours = uid == kUnknownUser || !asked.has_owner || asked.uids.empty() ||
                               asked.uids.contains(uid) || asked.uids.contains(kUnknownUser);
      // With no question, the answer is about the time that the facts cover.
      if (may_be_ours && (fact->status != kOutsidePage || options.filter))
        record.gaps.push_back({{fact->begin, fact->last}, fact->words.text()});
    }
    if (fact->kind != FactKind::watched) continue;
    record.has_agent = record.has_agent || fact->status != 0 || fact->value != 0;
    if (fact->grade != Grade::logged) record.last = std::max(record.last, fact->last);
    if (fact->begin < fact->last) record.watched_until = std::max(record.watched_until, fact->last);
    if ((fact->status & sight::kQps) != 0) record.watched.push_back({fact->begin, fact->last});
  }
  const auto found = asked.unconnected.find(host.name);
  for (const auto& [from, until] :
       asked.has_owner&& found != asked.unconnected.end() ? record.watched : std::vector<Period>()) {
    if (from > options.since && found->second >= from && found->second - from < kFirstListing)
      record.gaps.push_back({{options.since, found->second + 1}, "began to watch after the job had started"});
  }
  return record;
}

// As `check` has them on that host, whatever other hosts say.
std::vector<Fault> own_faults(Facts own) {
  Nanos now = 0;
  for (const Fact* fact : own) now = std::max(now, fact->kind != FactKind::unwatched ? fact->last : 0);
  std::vector<Fault> faults;
  for (const Verdict& verdict : judge(Placed(own), {now, true}).verdicts) faults.push_back(fault_of(verdict));
  return faults;
}

// A failure that names no owner, on a host of the job while that ran.
bool may_have_hit(const Verdict& verdict, const Asked& asked, const AnalysisOptions& options, const Inquiry& inquiry) {
  bool may = false;
  verdict.for_each_fact([&](const Fact& fact) {
    if (may || fact.finding != FindingKind::qp_failed || !fact.owner.empty() || (fact.qps && fact.qps->is_whole))
      return;
    const auto owner = asked.owners.find(fact.host);
    const Period ran = inquiry.job_ran ? Period{inquiry.job_ran->first, inquiry.job_ran->second}
                                       : Period{asked.connected == kLatestTime ? 0 : asked.connected, kLatestTime};
    Fact ours = fact;
    if (!asked.owners.empty() && (owner != asked.owners.end() || inquiry.job_ran))
      ours.owner = (owner != asked.owners.end() ? owner : asked.owners.begin())->second;
    may = fact.last >= ran.from && fact.begin <= ran.until && is_selected(ours, options);
  });
  return may;
}

}  // namespace

Proof gather_proof(Facts facts, const Placed& placed, std::span<const Verdict> verdicts,
                   std::span<const Verdict* const> selected, const AnalysisOptions& options, const Inquiry& inquiry) {
  const Asked asked = find_asked(facts, placed, options);
  std::map<Name, std::vector<const Fact*>> suspects;  // with their own facts
  std::set<Name> down;
  for (const Verdict* verdict : selected) {
    for (const Culprit& culprit : verdict->culprits) {
      if (culprit.was_down) down.insert(culprit.host);
    }
    const bool is_of_ports = blame_of(verdict->cause) == Blame::local_device || verdict->cause == FaultCause::switch_ ||
                             verdict->cause == FaultCause::no_manager;
    for (const Fact* fact : is_of_ports ? verdict->evidence : std::vector<const Fact*>()) suspects[fact->host];
  }
  std::map<Name, int> unverified;
  for (const Fact* fact : facts) {
    if (fact->kind == FactKind::unverified) unverified[fact->host] = fact->status;
    if (const auto suspect = suspects.find(fact->host); suspect != suspects.end()) suspect->second.push_back(fact);
  }

  Proof proof{{.is_seen = asked.is_seen, .is_input_whole = !inquiry.skipped_input}};
  const Period period{std::max(options.since, asked.connected != kLatestTime && asked.has_owner ? asked.connected : 0),
                      inquiry.job_ran ? inquiry.job_ran->second : options.until};
  for (const auto& [key, host] : placed.hosts()) {
    HostRecord record = record_of(host, asked, options);
    const auto doubt = unverified.find(host.name);
    record.went_down = host.is_placed() && down.contains(host.name);
    if (const auto own = suspects.find(host.name); own != suspects.end() && host.is_placed())
      record.own_faults = own_faults(own->second);
    const bool would_drain = must_drain(record);
    record.is_doubted = doubt != unverified.end();
    if (must_drain(record)) proof.drain.push_back(record.name);
    if (would_drain && record.is_doubted)
      proof.warnings.push_back(
          record.name +
          " is not named for draining, since that name is only what an agent calls itself. Run `cmwatch check` there.");
    if (!host.is_absent && std::ranges::count(host.context, FactKind::watched, &Fact::kind) == 0) continue;
    record.is_doubted = record.is_doubted && doubt->second != kNotAskedFor;
    if (auto why = why_blind(record, inquiry.job_ran ? std::optional(inquiry.job_ran->first) : std::nullopt, period)) {
      proof.blind[record.name] = std::move(*why);
    } else {
      ++proof.hosts_seen;
      ++(record.has_agent ? proof.clearance.hosts_with_agents : proof.clearance.other_hosts);
    }
  }
  // The scheduler knows the job's hosts. Without it, any peer of the job may be one.
  for (const std::string& peer : inquiry.job_ran || !selected.empty() ? std::set<std::string>() : asked.strangers)
    proof.blind[peer] = "is a peer of the job, and gave no facts";
  proof.clearance.other_hosts += proof.blind.size();
  proof.clearance.may_be_hit = asked.has_owner && std::ranges::any_of(verdicts, [&](const Verdict& verdict) {
                                 return may_have_hit(verdict, asked, options, inquiry);
                               });
  return proof;
}

}  // namespace cmwatch
