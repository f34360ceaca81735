#include "agent/analysis/fault_book.h"

#include <algorithm>

#include "agent/analysis/selection.h"
#include "agent/health/act.h"
#include "agent/judge/rules.h"
#include "agent/judge/wording.h"
#include "probes/events/text.h"

namespace cmwatch {
namespace {

// A judgement takes a few microseconds for each fact, so this keeps the judge to a small share of a core.
constexpr Nanos kRestForEachFact = 300'000;
constexpr std::size_t kFactsWithoutRest = 32;
// No rule looks further back than this from a verdict that has ended.
constexpr Nanos kSettled = rules::kFlapWindow + 60 * kSecond;
constexpr std::size_t kMaxListed = 256;
constexpr std::size_t kHeldWithoutJudging = 256;

}  // namespace

void FaultBook::advance(Nanos now) {
  while (due_ <= now) judge_at({now_ = std::max(now_, due_)});
  now_ = std::max(now_, now);
}

void FaultBook::review() {
  const bool has_news = ledger_.facts().current_changes() != judged_changes_;
  if (!has_news && ledger_.held() == 0) return;
  // A log's clock may stand still, and each finding that waits for its verdict takes memory.
  const bool holds_many = ledger_.held() > std::max(kHeldWithoutJudging, ledger_.facts().current().size() / 2);
  if (!has_news && !holds_many && !ledger_.options().forgets) return;  // offline, nobody waits for them
  if (now_ >= rests_until_ || holds_many) return judge_at({now_});
  due_ = std::min(due_, rests_until_);
}

void FaultBook::resume(Nanos time) {
  now_ = time;
  judge_at({time}, true);
}

void FaultBook::finish(bool rebooted) {
  judge_at({rebooted ? kLatestTime - 1 : now_, true});
  if (!rebooted) return;
  now_ = 0;
  rests_until_ = next_retirement_ = -kLatestTime;
}

// A verdict is the same fault as before if it has the same cause, and some of the same evidence.
FaultBook::Entry& FaultBook::entry_for(const Verdict& verdict, const Fault& fault) {
  for (const Fact* fact : verdict.evidence) {
    const auto known = entries_.find(fact->fault);
    if (known != entries_.end() && known->second.fault.cause == verdict.cause && !known->second.is_judged)
      return known->second;
  }
  std::uint64_t id = fault.id;
  while (entries_.contains(id)) ++id;
  Entry& entry = entries_[id];
  entry.fault.id = id;
  entry.fault.state = FaultState::over;
  entry.fault.known = kLatestTime;  // it has never been announced
  return entry;
}

void FaultBook::announce(Entry& entry, const Fault& fault, bool quietly) {
  const Fault before = std::exchange(entry.fault, fault);
  const bool opens =
      before.known == kLatestTime || (before.state != FaultState::active && fault.state == FaultState::active);
  if (!entry.is_selected) return;
  if (opens) {
    const auto device = ledger_.labels().device(fault.device);
    if (!quietly) ledger_.metrics().add(Metric::faults, {device, fault.blame(), fault.cause});
    Fault opened = fault;
    opened.state = FaultState::active;
    opened.end.reset();
    opened.is_resumed = quietly;
    if (!quietly || fault.state == FaultState::active) ledger_.observer().on_fault(opened);
  }
  if (fault.blame() == Blame::peer_or_path && fault.state == FaultState::active) {
    for (const Culprit& culprit : fault.culprits) ledger_.labels().peer(culprit.address.text());
  }
}

void FaultBook::withdraw(Entry& entry, const std::unordered_map<std::uint64_t, std::uint64_t>& successors) {
  Fault& fault = entry.fault;
  if (fault.state != FaultState::active || !entry.is_selected) return;
  const auto successor = successors.find(fault.id);
  const Fault* better = successor != successors.end() ? &entries_.at(successor->second).fault : nullptr;
  fault.state = better != nullptr ? FaultState::over : FaultState::stale;
  fault.end = std::max(now_, fault.begin);
  fault.ending = better != nullptr
                     ? "it is part of fault " + better->id_text() + " (" + std::string(name(better->cause)) + ")"
                     : "its evidence no longer holds";
  fault.effects.clear();
  ledger_.observer().on_fault(fault);
}

// Findings that only a verdict can give.
void FaultBook::report_conclusions(const Verdict& verdict, Entry& entry, bool quietly) {
  std::uint64_t attempts = 0;
  verdict.for_each_fact([&](const Fact& fact) {
    attempts += fact.kind == FactKind::unanswered && !fact.finding ? fact.count : 0;
    if (fact.kind != FactKind::connection_ended) return;
    const std::uint64_t lost = fact.count - std::exchange(lost_reported_[fact.id], fact.count);
    if (lost == 0 || quietly || fact.is(CloseReason::qp_failed)) return;
    Fact latest = fact;
    latest.known = fact.last;
    latest.count = lost;
    ledger_.conclude(latest,
                     {.kind = FindingKind::connection_lost,
                      .cause = "no_answer",
                      .reason = "it was established, and ended without a word from the peer"},
                     entry.fault);
  });
  if (verdict.cause != FaultCause::silent || verdict.certainty != Certainty::observed || attempts < rules::kSeveral)
    return;
  if (std::exchange(entry.said_peer_is_down, true) || quietly) return;
  ledger_.conclude(fact_about(FactKind::notice, verdict.evidence.front()->subject(), now_),
                   {.kind = FindingKind::peer_down,
                    .about = entry.fault.peer,
                    .cause = "dead_peer",
                    .reason = "our messages left this host, and nothing came back: the peer or the path to it"},
                   entry.fault);
}

std::vector<Fact> FaultBook::own_devices() const {
  std::vector<Fact> devices;
  for (const auto& [device, present] : ledger_.known_devices().present())
    devices.push_back({.kind = FactKind::has_address, .host = ledger_.options().host, .device = device});
  return devices;
}

// Only the peers that have gone silent since the device last got an answer.
void FaultBook::compare_peers(const Verdict& latest, const std::vector<Verdict>& verdicts, const Fault& fault) {
  Nanos worked = -kLatestTime;
  for (const Fact& fact : ledger_.facts().current()) {
    if (fact.kind == FactKind::answered && fact.device == latest.device) worked = std::max(worked, fact.last);
  }
  const auto silent = std::ranges::count_if(verdicts, [&](const Verdict& other) {
    return other.cause == FaultCause::silent && other.certainty == Certainty::observed &&
           other.state == FaultState::active && other.device == latest.device && other.begin > worked &&
           other.known <= latest.known;
  });
  if (silent != rules::kSeveral) return;
  ledger_.conclude(
      fact_about(FactKind::notice, {.device = fault.device}, now_),
      {.kind = FindingKind::all_peers_failing,
       .cause = "local_fault",
       .reason = counted(rules::kSeveral, "peer") + " went silent, and none has answered since; our messages do leave"},
      fault);
}

void FaultBook::judge_at(Moment moment, bool quietly) {
  FactStore& store = ledger_.facts();
  std::vector<const Fact*> facts;
  for (const Fact& fact : store.current()) facts.push_back(&fact);
  const std::size_t size = facts.size();
  const std::vector<Fact> devices = store.has_evidence() ? own_devices() : std::vector<Fact>();
  for (const Fact& device : devices) facts.push_back(&device);
  const Judgement judgement = store.has_evidence() ? judge(Placed(facts), moment) : Judgement();

  for (auto& [id, entry] : entries_) entry.is_judged = false;
  std::unordered_map<std::uint64_t, std::uint64_t> successors;
  std::unordered_map<std::uint64_t, const Fault*> fault_of_fact;
  std::vector<std::pair<const Verdict*, Entry*>> judged;
  std::vector<const Entry*> ended;
  for (const Verdict& verdict : judgement.verdicts) {
    Fault fault = fault_of(verdict);
    Entry& entry = entry_for(verdict, fault);
    fault.id = entry.fault.id;
    entry.is_judged = true;
    entry.is_selected = is_selected(verdict, ledger_.options());
    const bool lasted = entry.fault.state == FaultState::active || entry.fault.known == kLatestTime;
    announce(entry, fault, quietly);
    if (lasted && fault.state != FaultState::active && entry.is_selected && !quietly) ended.push_back(&entry);
    verdict.for_each_fact([&](const Fact& fact) {
      if (fact.fault != 0 && fact.fault != fault.id) successors[fact.fault] = fault.id;
      fault_of_fact[fact.id] = &entry.fault;
    });
    judged.emplace_back(&verdict, &entry);
  }
  for (Fact& fact : store.current()) {
    const auto fault = fault_of_fact.find(fact.id);
    fact.fault = fault != fault_of_fact.end() ? fault->second->id : 0;
  }
  for (auto& [id, entry] : entries_) {
    if (!entry.is_judged) withdraw(entry, successors);
  }
  std::erase_if(entries_, [](const auto& item) { return !item.second.is_judged; });
  ledger_.release_held(fault_of_fact);
  std::size_t compared = 0;
  for (const auto& [verdict, entry] : judged) {
    report_conclusions(*verdict, *entry, quietly);
    const bool is_new_silence = verdict->cause == FaultCause::silent && verdict->certainty == Certainty::observed &&
                                !std::exchange(entry->is_compared, true);
    if (is_new_silence && !quietly && compared++ < 2 * rules::kSeveral)
      compare_peers(*verdict, judgement.verdicts, entry->fault);
  }
  for (const Entry* entry : ended) ledger_.observer().on_fault(entry->fault);

  rests_until_ = now_ + (size > kFactsWithoutRest ? kRestForEachFact * static_cast<Nanos>(size) : 0);
  due_ = judgement.changes == kLatestTime ? kLatestTime : std::max({judgement.changes, rests_until_, now_ + 1});
  if (moment.now >= next_retirement_ || moment.is_last) retire(moment.now);
  judged_changes_ = store.current_changes();
  if (const auto dropped = store.take_dropped()) ledger_.anomaly(Anomaly::fault_dropped, static_cast<double>(dropped));
}

// Drops a fault's facts together, and keeps a peer's successes while it has a current failure.
void FaultBook::retire(Nanos now) {
  next_retirement_ = now + kSettled / 10;
  const auto is_settled = [&](const Fault& fault) { return fault.end && *fault.end < now - kSettled; };
  const auto trouble_goes = [&](const Fact& fact) {
    const auto entry = entries_.find(fact.fault);
    return entry != entries_.end() ? is_settled(entry->second.fault) : fact.last < now - kSettled;
  };
  std::unordered_map<std::size_t, Nanos> troubled_since;
  for (const Fact& fact : ledger_.facts().current()) {
    if (sort_of(fact.kind) == FactSort::success || trouble_goes(fact)) continue;
    for (const Address& peer : {fact.peer, Address()}) {
      const auto known = troubled_since.try_emplace(peer.hash(), fact.begin).first;
      known->second = std::min(known->second, fact.begin);
    }
  }
  ledger_.facts().retire(
      [&](const Fact& fact) {
        if (sort_of(fact.kind) != FactSort::success) return trouble_goes(fact);
        const auto since = troubled_since.find(fact.peer.hash());
        return since == troubled_since.end() || fact.last < since->second - kSettled;
      },
      ledger_.options().forgets && now < kLatestTime / 2 ? now - kFactsKept : -kLatestTime);
  std::erase_if(entries_, [&](const auto& item) {
    if (is_settled(item.second.fault) && item.second.is_selected && ledger_.options().forgets)
      recent_.push_front(item.second.fault);
    return is_settled(item.second.fault);
  });
  if (recent_.size() > kMaxListed) recent_.resize(kMaxListed);
  std::unordered_map<std::uint64_t, std::uint64_t> reported;
  for (const Fact& fact : ledger_.facts().current()) reported.insert(lost_reported_.extract(fact.id));
  lost_reported_ = std::move(reported);
}

void FaultBook::describe(Snapshot& snapshot) const {
  std::vector<const Fault*> active;
  for (const auto& [id, entry] : entries_) {
    const Fault& fault = entry.fault;
    if (!entry.is_selected) continue;
    if (fault.state != FaultState::active) {
      if (snapshot.recent.size() < kMaxListed) snapshot.recent.push_back(fault);
      continue;
    }
    active.push_back(&fault);
    const auto device = ledger_.labels().known_device(fault.device);
    snapshot.metrics.add(Metric::faults_active, {device, fault.blame(), fault.cause});
    if (const int health = number(health_of(fault, now_)); health > 0) {
      double& level = snapshot.metrics.at(Metric::device_health, {device}).value;
      level = std::max<double>(level, health);
    }
    if (fault.blame() != Blame::peer_or_path || fault.cause == FaultCause::lossy) continue;
    if (fault.culprits.empty()) snapshot.metrics.set(Metric::peer_silent, {device, kUnknownLabel}, 1);
    for (const Culprit& culprit : fault.culprits) {
      if (culprit.lasts)
        snapshot.metrics.set(Metric::peer_silent, {device, ledger_.labels().known_peer(culprit.address.text())}, 1);
    }
  }
  // A series that has been counted stays, so that its alert sees it return to zero.
  for (const auto& [key, series] : ledger_.metrics().family(Metric::faults))
    snapshot.metrics.family(Metric::faults_active)[key];
  std::ranges::sort(active, [](const Fault* a, const Fault* b) { return does_more_harm(*a, *b); });
  for (std::size_t i = 0; i < std::min(active.size(), kMaxListed); ++i) snapshot.faults.push_back(*active[i]);
  std::ranges::copy(recent_, std::back_inserter(snapshot.recent));
  std::erase_if(snapshot.recent, [&](const Fault& fault) { return fault.end < now_ - kFactsKept; });
  std::ranges::stable_sort(snapshot.recent, std::greater(), &Fault::end);
}

}  // namespace cmwatch
