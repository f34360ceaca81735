// The host or port that the most timeouts have in common.
#include "agent/judge/causes.h"
#include "agent/judge/process_ends.h"
#include "agent/judge/timeouts.h"
#include "probes/events/text.h"
#include "probes/events/time_text.h"

namespace cmwatch {
namespace {

using rules::kSeveral;

// Of suspects that explain as much, from the least likely to the most. A rail comes before these.
enum class Standing : std::uint8_t { only_a_target = 1, unseen, fails_too, port_fails_too, fell_silent };

// One run of the timeouts that crossed a host, or one of its ports.
struct Suspect {
  const Host* host = nullptr;
  std::optional<Name> device{};
  std::span<const PeerTimeout* const> inbound{};
  TimeoutList outbound{};
  Support last{};  // as it was last weighed, which it can only fall from
};

// What of that is free, and may be the suspect's doing.
struct Weighing {
  TimeoutList timeouts{};
  std::set<const Host*> witnesses{};
  std::size_t unreached = 0;
  std::size_t both_ways = 0;
  bool is_named = false;  // by a failure that can mean no other

  Support support{};
};

class Peers : public std::enable_shared_from_this<Peers> {
 public:
  Peers(JudgeState& state, bool all_are_first)
      : state_(state), timeouts_(std::make_shared<Timeouts>(state, all_are_first)) {}

  Candidates hosts_down() {
    Candidates candidates;
    for (const auto& [key, host] : state_.placed.hosts()) {
      std::map<Nanos, TimeoutList> by_boot;
      for (const PeerTimeout* timeout : timeouts_->towards(host)) {
        if (const Fact* proof = outage_of(*timeout, host))
          by_boot[proof->kind == FactKind::booted ? proof->begin : 0].push_back(timeout);
      }
      // The scheduler does not say since when it has lost the host, so earlier jobs' outages are faults of their own.
      if (const auto lost = by_boot.find(0); lost != by_boot.end()) {
        const PeerTimeout* latest = runs_of(lost->second).back().front();
        std::erase_if(lost->second, [&](const PeerTimeout* timeout) {
          return &timeout->first() < &latest->first() && timeout->at().job != latest->at().job;
        });
      }
      for (auto& [boot, list] : by_boot) {
        const auto support = [list = list] {
          return Support{static_cast<std::size_t>(std::ranges::count_if(list, &PeerTimeout::is_free))};
        };
        candidates.push_back({support, [self = shared_from_this(), &host = host, list = std::move(list)](
                                           Verdict& verdict) { self->blame_hosts(verdict, host, list); }});
      }
    }
    return candidates;
  }

  Candidates suspects() {
    if (timeouts_->all().empty()) return {};
    by_host_.resize(state_.placed.hosts().size());
    for (const auto& [key, host] : state_.placed.hosts()) add_suspects(host);
    std::ranges::stable_sort(suspects_, {}, [](const Suspect& suspect) {
      return &(suspect.inbound.empty() ? suspect.outbound.front() : suspect.inbound.front())->first();
    });
    Candidates candidates = rails(state_, timeouts_);
    for (Suspect& suspect : suspects_) {
      by_host_[suspect.host->index].push_back(&suspect);
      candidates.push_back(
          {[self = shared_from_this(), &suspect] { return suspect.last = self->weigh(suspect).support; },
           [self = shared_from_this(), &suspect](Verdict& verdict) { self->conclude(verdict, suspect); }});
    }
    return candidates;
  }

  // Those that name no peer are one fault for each job, or else for each device.
  void add_peerless(Candidates& candidates) {
    std::map<std::tuple<std::size_t, Name, Name>, TimeoutList> groups;
    for (const PeerTimeout& timeout : timeouts_->all()) {
      const PlacedFact& at = timeout.at();
      const bool by_job = timeout.is_of_job() || at->owner.is_program;
      if (at.targets.empty())
        groups[{by_job ? at.job : 0, by_job ? Name() : at->host, by_job ? Name() : at->device}].push_back(&timeout);
    }
    for (const auto& [key, list] : groups) {
      for (TimeoutList& run : runs_of(list)) {
        const auto support = [run] { return Support{std::ranges::any_of(run, &PeerTimeout::is_free) ? 1U : 0U, -1}; };
        candidates.push_back({support, [self = shared_from_this(), run = std::move(run)](Verdict& verdict) {
                                self->take(verdict, run);
                              }});
      }
    }
  }

 private:
  static const Fact* outage_of(const PeerTimeout& timeout, const Host& host) {
    return proof_of_outage(timeout.at(), *timeout.at().target_on(host));
  }

  void add_suspects(const Host& host) {
    const TimeoutList& inbound = timeouts_->towards(host);
    TimeoutList outbound;
    std::ranges::copy_if(timeouts_->seen_by(host), std::back_inserter(outbound), [&](const PeerTimeout* timeout) {
      return !timeout->at().targets.empty() && !timeout->may_lead_to(host);
    });
    const auto place = [](const PeerTimeout* timeout) { return &timeout->first(); };
    const auto add = [&](const std::optional<Name>& device, const TimeoutList& in, const TimeoutList& out) {
      TimeoutList both;
      std::ranges::merge(in, out, std::back_inserter(both), {}, place, place);
      std::span rest(in);
      for (const TimeoutList& run : runs_of(both)) {
        Suspect suspect{&host, device};
        std::size_t taken = 0;
        for (const PeerTimeout* timeout : run) {
          if (taken < rest.size() && rest[taken] == timeout) {
            ++taken;
          } else {
            suspect.outbound.push_back(timeout);
          }
        }
        suspect.inbound = std::exchange(rest, rest.subspan(taken)).first(taken);
        if (device ? !suspect.outbound.empty() : taken > 0) suspects_.push_back(std::move(suspect));
      }
    };
    if (!inbound.empty()) add(std::nullopt, inbound, outbound);
    std::map<Name, std::pair<TimeoutList, TimeoutList>> by_device;
    for (const PeerTimeout* timeout : outbound) {
      if (timeout->of_data && !timeout->first()->device.empty())
        by_device[timeout->first()->device].second.push_back(timeout);
    }
    for (const PeerTimeout* timeout : by_device.empty() ? TimeoutList() : inbound) {
      const Name device = timeouts_->device_at(*timeout, host);
      for (auto& [own, lists] : by_device) {
        if (may_be_same(own, device)) lists.first.push_back(timeout);
      }
    }
    for (const auto& [device, lists] : by_device) add(device, towards_ports_.emplace_back(lists.first), lists.second);
  }

  // Whether other hosts or rails cannot reach its peer either.
  bool has_other_witnesses(const PeerTimeout& timeout) const {
    if (timeout.at().is_ambiguous()) return false;
    return std::ranges::any_of(
        timeouts_->towards(*timeout.at().targets.front().port->host), [&](const PeerTimeout* other) {
          const bool is_near = timeout.at().time == 0 || other->at().time == 0 ||
                               std::abs(timeout.at().time - other->at().time) < rules::kUnnamedDevice;
          return other->is_first && is_near && !other->at().is_ambiguous() &&
                 (other->at().host != timeout.at().host || other->first()->device != timeout.first()->device);
        });
  }

  bool works(const PeerTimeout& timeout, bool same_device) const {
    const Fact& first = *timeout.first();
    Fact other{.host = first.host, .boot = first.boot, .last = first.known - (same_device ? 0 : rules::kWorkedLately)};
    while (const Fact* run = state_.success(FactKind::device_works, other, other.last, other.order)) {
      if (run->begin > (same_device ? first.begin : timeout.episode.closes())) break;
      if ((run->device == first.device) == same_device &&
          (!same_device || run->last > first.last + rules::kUnnamedDevice))
        return true;
      other.last = run->last;
      other.order = run->order + 1;
    }
    return false;
  }

  Weighing weigh(const Suspect& suspect) const {
    Weighing weighed;
    std::size_t& failures = weighed.support.failures;
    // A host that is up, and has no failure of its own, is less likely than one that nobody saw.
    const bool is_quiet = std::ranges::none_of(suspect.outbound, &PeerTimeout::counts);
    for (const PeerTimeout* timeout : suspect.inbound) {
      const bool is_anothers = timeout->may_lead_to_unseen && is_quiet && suspect.host->was_up(timeout->at().time);
      if (!timeout->is_free() || (timeout->at().is_ambiguous() && (!timeout->is_first || is_anothers))) continue;
      weighed.timeouts.push_back(timeout);
      if (!timeout->is_first) continue;
      weighed.witnesses.insert(timeout->at().host);
      weighed.is_named = weighed.is_named || !timeout->at().is_ambiguous();
      ++failures;
    }
    std::set<const Host*> exactly;
    std::size_t least = 0;  // of its peers that failed, by the one failure that counts the most
    for (const PeerTimeout* timeout : suspect.outbound) {
      if (!timeout->is_free()) continue;
      const auto& targets = timeout->at().targets;
      const auto mutual = static_cast<std::size_t>(std::ranges::count_if(
          targets, [&](const Target& target) { return weighed.witnesses.contains(target.port->host); }));
      if (mutual == 0 && (!suspect.device || !timeout->is_first || has_other_witnesses(*timeout))) continue;
      weighed.timeouts.push_back(timeout);
      failures += timeout->is_first ? timeout->peers : 0;
      if (targets.size() == 1) exactly.insert(targets.front().port->host);
      least = std::max(least, timeout->peers);
      weighed.both_ways = std::max(weighed.both_ways, std::min(mutual, timeout->peers));
    }
    // Several ambiguous failures may all lead to one peer.
    weighed.unreached = std::max(least, exactly.size());
    weighed.both_ways = std::max<std::size_t>(weighed.both_ways, std::ranges::count_if(exactly, [&](const Host* peer) {
                                                return weighed.witnesses.contains(peer);
                                              }));
    if (failures == 0 || (suspect.device ? !is_ports_fault(suspect, weighed) : weighed.witnesses.empty())) return {};
    const Nanos time = weighed.timeouts.front()->at().time;
    if (!suspect.device && weighed.witnesses.size() > 1 && suspect.host->was_up(time) &&
        !is_whole_host(suspect, weighed))
      return weigh_first_witness(suspect);
    weighed.support.preference = number(suspect.device                    ? Standing::port_fails_too
                                        : weighed.both_ways > 0           ? Standing::fails_too
                                        : suspect.host->fell_silent(time) ? Standing::fell_silent
                                        : suspect.host->was_up(time)      ? Standing::only_a_target
                                                                          : Standing::unseen);
    return weighed;
  }

  // Hosts that each lose another port of a host that is up have met faults of their own paths.
  bool is_whole_host(const Suspect& suspect, const Weighing& weighed) const {
    std::map<Name, std::set<const Host*>> witnesses;  // of each port
    for (const PeerTimeout* timeout : weighed.timeouts) {
      if (timeout->is_first && timeout->may_lead_to(*suspect.host))
        witnesses[timeouts_->device_at(*timeout, *suspect.host)].insert(timeout->at().host);
    }
    return std::ranges::all_of(witnesses, [](const auto& port) { return port.second.size() > 1; }) ||
           std::ranges::none_of(weighed.timeouts, &PeerTimeout::is_of_job);
  }

  Weighing weigh_first_witness(Suspect suspect) const {
    const Host* first = (*std::ranges::find_if(suspect.inbound, &PeerTimeout::counts))->at().host;
    TimeoutList inbound;
    std::ranges::copy_if(suspect.inbound, std::back_inserter(inbound),
                         [&](const PeerTimeout* timeout) { return timeout->at().host == first; });
    suspect.inbound = inbound;
    return weigh(suspect);
  }

  // One host never convicts its own device on less than several peers, while another device works.
  bool is_ports_fault(const Suspect& suspect, const Weighing& weighed) const {
    if (weighed.both_ways > 0) return weighed.unreached > 1 || weighed.witnesses.size() > 1;
    if (weighed.unreached < 2) return false;
    const PeerTimeout& own = *weighed.timeouts.back();
    const bool other_rails_fail = std::ranges::any_of(timeouts_->seen_by(*suspect.host), [&](const PeerTimeout* other) {
      return other->counts() && other->first()->device != suspect.device &&
             std::abs(other->first()->known - own.first()->known) < rules::kUnnamedDevice;
    });
    const bool peers_work = std::ranges::all_of(weighed.timeouts, [](const PeerTimeout* timeout) {
      return std::ranges::all_of(timeout->at().targets, [&](const Target& target) {
        return target.port->host->saw(0, timeout->first()->known, timeout->first()->known);
      });
    });
    // A job's log shows the devices that fail, and says nothing of the rest.
    return !other_rails_fail &&
           (peers_work || (weighed.unreached >= kSeveral && (own.first()->is_from_log() || works(own, false))));
  }

  void take(Verdict& verdict, const TimeoutList& list) const {
    for (const PeerTimeout* timeout : list) {
      if (!timeout->is_free()) continue;
      const Fact& first = *timeout->first();
      if (verdict.evidence.empty())
        std::tie(verdict.cause, verdict.device) = std::tie(rules::row_for(first.kind)->cause, first.device);
      if (verdict.device != first.device &&
          (verdict.host == first.host || timeout->at().targets.empty() || verdict.host.empty()))
        verdict.device = {};
      state_.take_evidence(verdict, timeout->episode);
    }
  }

  // Those that explain an ambiguous failure as well as the suspect does, the likeliest first.
  std::vector<const Host*> rivals_of(const Suspect& suspect, const Weighing& weighed) {
    const auto pinned = std::ranges::find_if(weighed.timeouts, [](const PeerTimeout* timeout) {
      return timeout->is_first && !timeout->at().is_ambiguous();
    });
    const bool is_pinned = pinned != weighed.timeouts.end();
    const auto standing = [](const Support& support) {
      return std::min(support.preference, number(Standing::fails_too));
    };
    std::vector<const Host*> rivals;
    if ((is_pinned && !suspect.device) || weighed.support.preference == number(Standing::fell_silent)) return rivals;
    // That a port lost one peer more than the others did may be chance.
    const std::size_t least =
        weighed.support.failures -
        (suspect.device && weighed.unreached == 2 && weighed.witnesses.size() >= kSeveral && !weighed.is_named ? 1 : 0);
    const PeerTimeout& first = is_pinned ? **pinned : **std::ranges::find_if(weighed.timeouts, &PeerTimeout::is_first);
    // That a host which was up is among the candidates on several rails sets it apart from no other.
    const bool is_as_likely = !suspect.device && weighed.witnesses.size() > 1 &&
                              suspect.host->was_up(first.at().time) && !only_port(suspect, weighed);
    std::vector<const Host*> hosts{first.at().host};
    for (const Target& target : first.at().targets) hosts.push_back(target.port->host);
    for (const Host* host : hosts) {
      const bool is_partner = weighed.both_ways > 0 && weighed.witnesses == std::set{host};
      const auto is_as_good = [&](Suspect* other) {
        const std::span<const PeerTimeout* const> list = host == first.at().host ? other->outbound : other->inbound;
        if (other->last.failures < least || std::ranges::find(list, &first) == list.end()) return false;
        const Support theirs = other->last = weigh(*other).support;
        const bool is_less_likely = standing(theirs) == number(Standing::only_a_target) &&
                                    standing(weighed.support) == number(Standing::fails_too);
        return theirs.failures >= least && !is_less_likely;
      };
      const bool ties = host != suspect.host && !is_partner &&
                        (is_as_likely || std::ranges::any_of(by_host_[host->index], is_as_good));
      if (ties) rivals.push_back(host);
    }
    return rivals;
  }

  void conclude(Verdict& verdict, const Suspect& suspect) {
    const Weighing weighed = weigh(suspect);
    std::vector<const Host*> rivals = rivals_of(suspect, weighed);
    if (!rivals.empty()) {
      rivals.push_back(suspect.host);
      return name_candidates(verdict, weighed, rivals);
    }
    if (const auto device = suspect.device ? suspect.device : only_port(suspect, weighed))
      return blame_port(verdict, *suspect.host, *device, weighed);
    const bool is_weak =
        rests_on_one_port(suspect, weighed) || may_be_aftermath(weighed) || may_be_a_witness(suspect, weighed);
    blame_hosts(verdict, *suspect.host, weighed.timeouts);
    const bool is_one_host = verdict.culprits.size() == 1 && suspect.host->is_placed();
    if (is_one_host && weighed.witnesses.size() == 1 && !weighed.witnesses.contains(suspect.host))
      ask_the_other_end(state_, verdict, *suspect.host);
    if (is_weak && !verdict.culprits.empty()) {
      verdict.culprits.clear();
      verdict.certainty = Certainty::suspected;
      verdict.reasons.emplace_back("only one host lost it at first, so either end or the path may be at fault");
    }
    if (!is_one_host) return;
    // A host is named as a certainty only on the word of two others, and not against its own.
    if (!verdict.culprits.empty() &&
        (weighed.witnesses.size() < 2 || suspect.host->was_up(weighed.timeouts.front()->at().time)))
      verdict.certainty = Certainty::suspected;
  }

  // Whether one port alone tells of a host that no agent saw, though the job had other hosts that could have.
  bool rests_on_one_port(const Suspect& suspect, const Weighing& weighed) const {
    const PeerTimeout& first = *weighed.timeouts.front();
    if (weighed.witnesses.size() != 1 || !first.is_of_job()) return false;
    const auto is_of_job = [&](const PeerTimeout& other) {
      return other.is_free() && other.at().job == first.at().job;
    };
    const bool is_one_port =
        std::ranges::none_of(timeouts_->seen_by(**weighed.witnesses.begin()), [&](const PeerTimeout* other) {
          return is_of_job(*other) && other->is_first && other->first()->device != first.first()->device;
        });
    if (first.first()->owner.is_program) {
      const auto is_elsewhere = [&](const PeerTimeout& other) {
        return is_of_job(other) && !weighed.witnesses.contains(other.at().host) && !other.may_lead_to(*suspect.host);
      };
      return is_one_port || (!suspect.host->is_placed() && std::ranges::any_of(timeouts_->all(), is_elsewhere));
    }
    if (!is_one_port || state_.placed.hosts().size() <= kSeveral) return false;
    // Where a job has several rails, a host that is gone is lost on more than one.
    if (first.at().host->devices.size() > 1) return suspect.host->is_placed() || state_.placed.lacks_a_host();
    return suspect.host->is_absent && std::ranges::all_of(weighed.timeouts, [&](const PeerTimeout* other) {
             return other->at().host == first.at().host;
           });
  }

  // What is left over in a job that has a cause may follow from that, by a path or an end of a rank that nobody saw.
  bool may_be_aftermath(const Weighing& weighed) const {
    const PeerTimeout& first = *weighed.timeouts.front();
    const auto has_cause = [&](const FactRef& ref) {
      if (ref.verdict == nullptr || !rules::is_data_plane(ref->kind)) return false;
      const Blame blame = blame_of(ref.verdict->cause);
      return first.first()->owner.is_program ? weighed.witnesses.size() == 1 || blame >= Blame::path
                                             : blame == Blame::path;
    };
    const Nanos time = first.at().time;
    return first.is_of_job() &&
           state_.of_job(first.at().job).any(time - rules::kLongestHang, time + rules::kLongestHang, has_cause);
  }

  // A log seldom says whose an address is. Hosts that each lose a port, but not the same, may have lost each other.
  bool may_be_a_witness(const Suspect& suspect, const Weighing& weighed) const {
    const PeerTimeout& first = *weighed.timeouts.front();
    if (!first.first()->owner.is_program || suspect.host->is_placed()) return false;
    std::set<const Host*> peers;
    std::map<const Host*, std::set<Name>> rails;
    for (const PeerTimeout& other : timeouts_->all()) {
      const PlacedFact& at = other.at();
      if (!other.counts() || at.job != first.at().job || at.targets.size() != 1 ||
          std::abs(at.time - first.at().time) > rules::kSpread)
        continue;
      peers.insert(at.targets.front().port->host);
      rails[at.host].insert(at->device);
    }
    return rails.size() > weighed.witnesses.size() && peers.size() > 1 &&
           std::ranges::all_of(rails, [](const auto& host) { return host.second.size() == 1; });
  }

  // The one port of a host that is up, which several others' QPs could not reach.
  std::optional<Name> only_port(const Suspect& suspect, const Weighing& weighed) const {
    std::set<Name> devices;
    for (const PeerTimeout* timeout : weighed.timeouts) {
      const Nanos time = timeout->at().time;
      if (!timeout->of_data || timeout->first()->owner.is_kernel() || !suspect.host->saw(sight::kQps, time, time))
        return std::nullopt;
      if (timeout->is_first)
        devices.insert(timeout->may_lead_to(*suspect.host) ? timeouts_->device_at(*timeout, *suspect.host)
                                                           : timeout->first()->device);
    }
    return weighed.witnesses.size() > 1 && devices.size() == 1 ? std::optional(*devices.begin()) : std::nullopt;
  }

  void name_candidates(Verdict& verdict, const Weighing& weighed, const std::vector<const Host*>& hosts) const {
    take(verdict, weighed.timeouts);
    std::set<std::string> unseen;
    for (const Host* host : hosts) {
      verdict.candidates.insert(host->text());
      if (!host->was_up(weighed.timeouts.front()->at().time)) unseen.insert(host->text());
    }
    verdict.target = "one of " + list_of(verdict.candidates);
    const auto is_first_elsewhere = [&](const PeerTimeout* timeout) {
      return timeout->is_first && !weighed.witnesses.contains(timeout->at().host);
    };
    if (weighed.witnesses.size() == 1 && unseen.empty() && std::ranges::none_of(weighed.timeouts, is_first_elsewhere)) {
      verdict.cause = FaultCause::path_cut;
      verdict.target = "between " + (*weighed.witnesses.begin())->text() + " and " + verdict.target;
    }
    verdict.reasons.emplace_back(
        "each process closed its QPs to several peers at once, and a device counts only how many failed");
    if (!unseen.empty() && unseen.size() < hosts.size())
      verdict.reasons.push_back("look first at " + list_of(unseen) + ", of which nothing is known at that time");
  }

  void blame_port(Verdict& verdict, const Host& host, const Name& device, const Weighing& weighed) const {
    take(verdict, weighed.timeouts);
    const PeerTimeout& own = *weighed.timeouts.back();
    verdict.cause = FaultCause::qp_failures;
    if (weighed.both_ways < 2 || works(own, true)) verdict.certainty = Certainty::suspected;
    verdict.host = host.name;
    verdict.device = device;
    verdict.culprits = {{verdict.host, verdict.device}};
    const std::string unreached = counted(weighed.unreached, "peer");
    verdict.reasons.push_back(weighed.unreached == 0 ? counted(weighed.witnesses.size(), "host") +
                                                           " could not reach it, though its own host was up"
                              : weighed.both_ways > 0
                                  ? "it could not reach " + unreached + ", and " +
                                        counted(weighed.witnesses.size(), "host") + " could not reach it"
                                  : "retries were exceeded to " + unreached + " from this device" +
                                        (works(own, false) ? ", while another device works" : ", and from no other"));
  }

  // The hosts that one job lost at once, such as a rack, are one fault, unless far fewer saw one than the other.
  std::map<const Host*, TimeoutList> lost_with(const Host& host, const TimeoutList& list) const {
    constexpr std::size_t kComparable = 8;
    std::map<const Host*, TimeoutList> lost;
    const PeerTimeout& first = **std::ranges::find_if(list, &PeerTimeout::is_free);
    const bool is_down = outage_of(first, host) != nullptr;
    if (!first.is_of_job() || (!is_down && host.was_up(first.at().time))) return lost;
    for (const PeerTimeout& other : timeouts_->all()) {
      const PlacedFact& at = other.at();
      const bool is_near =
          at.time == 0 || first.at().time == 0 || std::abs(at.time - first.at().time) <= rules::kSpread;
      // The hosts that are gone may be all that joined the two parts of a job.
      const bool is_same_job = at.job == first.at().job || job_of(at->owner) == job_of(first.first()->owner);
      if (!other.counts() || !other.is_of_job() || !is_same_job || !is_near) continue;
      const auto unseen =
          std::ranges::count_if(at.targets, [&](const Target& target) { return !target.port->host->was_up(at.time); });
      for (const Target& target : at.targets) {
        const Host& peer = *target.port->host;
        const bool is_likeliest = !other.may_lead_to(host) && !peer.was_up(at.time) && unseen == 1;
        const bool is_gone =
            proof_of_outage(at, target) != nullptr || is_likeliest || (peer.fell_silent(at.time) && !peer.is_absent);
        if (&peer != &host && is_gone) lost[&peer].push_back(&other);
      }
    }
    const bool has_several_witnesses = std::ranges::any_of(list, [&](const PeerTimeout* timeout) {
      return timeout->may_lead_to(host) && timeout->at().host != first.at().host;
    });
    std::erase_if(lost, [&](const auto& item) {
      // In a log, a peer that just one other host lost may have failed in turn.
      const Host* witness = item.second.front()->at().host;
      const auto is_witness = [&](const PeerTimeout* timeout) { return timeout->at().host == witness; };
      const bool is_less_witnessed =
          item.first->is_placed() ? has_several_witnesses : !std::ranges::all_of(list, is_witness);
      if (first.first()->owner.is_program && std::ranges::all_of(item.second, is_witness) && is_less_witnessed)
        return true;
      return item.second.size() * kComparable < list.size() && outage_of(*item.second.front(), *item.first) == nullptr;
    });
    return lost;
  }

  Culprit culprit_at(Verdict& verdict, const Host& host, const TimeoutList& list) const {
    Culprit culprit{.host = host.name, .lasts = false};
    const Fact* proof = nullptr;
    for (const PeerTimeout* timeout : list) {
      const Target* target = timeout->at().target_on(host);
      if (target == nullptr) continue;
      const Port& port = *target->port;
      if (culprit.address.empty()) std::tie(culprit.address, culprit.device) = std::tie(port.address, port.device);
      if (culprit.address != port.address) culprit.device = {};
      Verdict alone;
      timeout->episode.time(alone, state_.moment_of(timeout->first()));
      culprit.lasts = culprit.lasts || alone.state == FaultState::active;
      if (const Fact* own = proof_of_outage(timeout->at(), *target)) {
        proof = own;
        culprit.was_down = culprit.was_down || !port.is_guess;
      }
    }
    if (proof != nullptr) {
      culprit.is_guess = !culprit.was_down;
      culprit.rebooted = proof->kind == FactKind::booted;
      verdict.reasons.push_back(host.text() + (culprit.rebooted
                                                   ? " was down: it booted at " + format_event_time(proof->begin)
                                                   : " was lost by its scheduler too"));
    } else if (host.is_absent) {
      verdict.reasons.push_back(host.text() +
                                " did not answer when asked, which a firewall or a stopped agent also causes");
    }
    return culprit;
  }

  void blame_hosts(Verdict& verdict, const Host& host, const TimeoutList& list) const {
    std::map<const Host*, TimeoutList> lost = lost_with(host, list);
    take(verdict, list);
    for (const auto& [peer, theirs] : lost) take(verdict, theirs);
    lost[&host] = list;
    std::map<std::string, const Host*> by_name;
    for (const auto& [peer, theirs] : lost) by_name[peer->text()] = peer;
    std::set<std::string> names;
    for (const auto& [name, peer] : by_name) {
      verdict.culprits.push_back(culprit_at(verdict, *peer, lost[peer]));
      names.insert(name);
    }
    if (names.size() > 1) verdict.target = list_of(names);
    if (names.size() == 1) verdict.peer = verdict.culprits.front().address;
    const bool is_proven = std::ranges::all_of(verdict.culprits, &Culprit::was_down);
    if (!is_proven && std::ranges::all_of(state_.taken, [](const FactRef* ref) { return ref->at.is_ambiguous(); }))
      verdict.certainty = Certainty::suspected;
    if (is_proven) take_peerless(verdict);
  }

  // A QP that failed just then, to a peer that is not known, most likely led there too.
  void take_peerless(Verdict& verdict) const {
    for (const PeerTimeout& other : timeouts_->all()) {
      if (!other.is_free() || !other.at().targets.empty() ||
          std::abs(other.at().time - verdict.known) > rules::kUnnamedDevice / 2)
        continue;
      for (FactRef* ref : other.episode.facts) state_.take_effect(verdict, *ref);
    }
  }

  JudgeState& state_;
  std::shared_ptr<const Timeouts> timeouts_;
  std::deque<TimeoutList> towards_ports_;
  std::vector<Suspect> suspects_;
  std::vector<std::vector<Suspect*>> by_host_;
};

}  // namespace

Candidates hosts_down(JudgeState& state) {
  const bool may_any = std::ranges::any_of(state.all(), [](const FactRef& ref) {
    return rules::is_of_path(ref->kind) && std::ranges::any_of(ref.at.targets, [&](const Target& target) {
             return proof_of_outage(ref.at, target) != nullptr;
           });
  });
  return may_any ? std::make_shared<Peers>(state, false)->hosts_down() : Candidates();
}

Candidates first_timeouts(JudgeState& state) { return std::make_shared<Peers>(state, false)->suspects(); }

Candidates other_timeouts(JudgeState& state) {
  const auto peers = std::make_shared<Peers>(state, true);
  Candidates candidates = peers->suspects();
  peers->add_peerless(candidates);
  return candidates;
}

}  // namespace cmwatch
