// What must not change a verdict: names, kinds of address, clocks, order, and what has nothing to do with the job.
#include "agent/judge/judge.h"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <csignal>
#include <random>

#include "agent/facts/fleet_facts.h"

namespace cmwatch::judge_test {
namespace {

constexpr Nanos kBooted = 1'800'000'000 * kSecond;
constexpr Nanos kConnected = kBooted + 500 * kSecond;
constexpr Nanos kOnset = kBooted + 4000 * kSecond;
constexpr Nanos kAsked = kOnset + 900 * kSecond;
constexpr Nanos kRetries = 8 * kSecond;
constexpr unsigned kJobs = 200;

enum class Planted : std::uint8_t { dead_host, killed_rank, link_down, dead_port, cut_path, dead_rail };

// How one job is told. None of it is evidence.
struct Telling {
  bool is_renamed = false;
  bool has_lids = false;
  bool is_shuffled = false;
  bool has_bystanders = false;
  Nanos first_clock_ahead = 0;
  bool lacks_first_answer = false;
};

class Job {
 public:
  Job(unsigned seed, Telling telling) : dice_(seed), telling_(telling) {
    planted = static_cast<Planted>(seed % 6);
    hosts_ = 4 + pick(6);
    rails_ = 1 + pick(3);
    is_ring_ = pick(2) == 0;
    aborts_ = pick(2) == 0;
    culprit = pick(hosts_);
    rail_ = pick(rails_);
    for (int host = 0; host < hosts_; ++host) start(host);
    fail();
    if (telling.has_bystanders) add_bystanders();
    if (telling.is_shuffled) std::ranges::shuffle(facts_, dice_);
  }

  // Each verdict that hit the job, as its cause and the numbers of the hosts that it names.
  std::multiset<std::pair<std::string_view, std::set<int>>> verdicts(std::set<int>* went_down = nullptr) const {
    FleetFacts fleet;
    for (const Fact& fact : facts_) {
      if (!telling_.lacks_first_answer || fact.host != name_of(0)) fleet.add_stored(fact);
    }
    if (telling_.lacks_first_answer) fleet.add_stored({.kind = FactKind::agent_absent, .host = name_of(0)});
    const std::vector<const Fact*> prepared = fleet.prepare([](const Fact& /*end*/) { return false; });
    const Placed placed(prepared);
    std::multiset<std::pair<std::string_view, std::set<int>>> found;
    for (const Verdict& verdict : judge(placed, {kAsked, true}).verdicts) {
      std::set<int> named;
      for (const Culprit& entity : verdict.culprits) {
        for (int host = 0; host < hosts_; ++host) {
          if (entity.host != name_of(host)) continue;
          named.insert(host);
          if (went_down != nullptr && entity.was_down) went_down->insert(host);
        }
      }
      if (verdict.begin > kConnected) found.emplace(name(verdict.cause), named);
    }
    return found;
  }

  Planted planted{};
  int culprit = 0;

 private:
  int pick(int count) { return std::uniform_int_distribution(0, count - 1)(dice_); }
  Name name_of(int host) const {
    return telling_.is_renamed ? fmt::format("z{}", 99 - host) : fmt::format("a{}", host);
  }
  Name device_of(int host, int rail) const {
    return fmt::format("mlx5_{}", telling_.is_renamed ? (rail + host) % 4 : rail);
  }
  Address address_of(int host, int rail) const {
    return Address::of(telling_.has_lids ? fmt::format("lid-{}", 1 + 4 * host + rail)
                                         : fmt::format("10.0.{}.{}", rail, host + 1));
  }
  Owner rank_of(int rail) const {
    return {.pid = 100U + rail, .process = "rank", .workload = telling_.is_renamed ? "unit:pbs.service" : "slurm:7"};
  }
  std::vector<int> peers_of(int host) const {
    std::vector<int> peers;
    for (int step = 1; step < hosts_; ++step) {
      if (!is_ring_ || step == 1 || step == hosts_ - 1) peers.push_back((host + step) % hosts_);
    }
    return peers;
  }
  std::shared_ptr<QpList> qps_of(int host, int rail, const std::vector<int>& peers) const {
    auto list = std::make_shared<QpList>(QpList{{{rank_of(rail)}}, true});
    for (const int peer : peers) list->owners[0].qps.push_back({address_of(peer, rail), 300U + peer, 300U + host});
    return list;
  }

  void add(int host, Nanos begin, Nanos last, Fact fact) {
    const Nanos ahead = host == 0 ? telling_.first_clock_ahead : 0;
    fact.host = name_of(host);
    fact.begin = fact.known = begin + ahead;
    fact.last = last + ahead;
    fact.order = facts_.size();
    facts_.push_back(std::move(fact));
  }

  void start(int host) {
    const bool dies = planted == Planted::dead_host && host == culprit;
    add(host, kBooted, dies ? kOnset - kSecond : kAsked, {.kind = FactKind::watched, .status = 3, .value = 1});
    if (dies) add(host, kOnset + 600 * kSecond, kOnset + 600 * kSecond, {.kind = FactKind::booted});
    for (int rail = 0; rail < rails_; ++rail) {
      const Name device = device_of(host, rail);
      add(host, kBooted, kBooted, {.kind = FactKind::has_address, .device = device, .source = address_of(host, rail)});
      const auto qps = qps_of(host, rail, peers_of(host));
      qps->owners[0].connected.resize(qps->size());
      add(host, kConnected, kConnected,
          {.kind = FactKind::connected_with, .device = device, .owner = rank_of(rail), .qps = qps});
    }
  }

  bool is_cut(int host, int peer, int rail) const {
    const bool crosses = host == culprit || peer == culprit;
    if (planted == Planted::dead_host || planted == Planted::killed_rank)
      return peer == culprit && (rail == rail_ || planted == Planted::dead_host);
    if (planted == Planted::cut_path)
      return rail == rail_ && crosses && host + peer == culprit + (culprit + 1) % hosts_;
    return rail == rail_ && (crosses || planted == Planted::dead_rail);
  }

  // A rank that aborts leaves only its device's count of failures, and all its QPs as candidates.
  void lose(int host, int rail, int peer) {
    const Nanos time = kOnset + kRetries + pick(1000) * kMillisecond;
    add(host, time, time,
        {.kind = FactKind::retries_exceeded,
         .grade = Grade::counted,
         .device = device_of(host, rail),
         .peer = aborts_ ? Address() : address_of(peer, rail),
         .owner = rank_of(rail),
         .retry_time = kRetries,
         .qps = qps_of(host, rail, aborts_ ? peers_of(host) : std::vector{peer}),
         .finding = FindingKind::qp_failed});
    if (aborts_)
      add(host, time + kMillisecond, time + kMillisecond,
          {.kind = FactKind::process_ended, .owner = rank_of(rail), .status = SIGABRT});
  }

  void fail() {
    if (planted == Planted::killed_rank)
      add(culprit, kOnset, kOnset, {.kind = FactKind::process_ended, .owner = rank_of(rail_), .status = SIGKILL});
    if (planted == Planted::link_down)
      add(culprit, kOnset, kOnset,
          {.kind = FactKind::link_down, .device = device_of(culprit, rail_), .port = 1, .open = true});
    for (int host = 0; host < hosts_; ++host) {
      for (int rail = 0; rail < rails_; ++rail) {
        std::vector<int> lost = peers_of(host);
        std::erase_if(lost, [&](int peer) { return !is_cut(host, peer, rail); });
        for (const int peer : std::span(lost).first(aborts_ ? std::min<std::size_t>(lost.size(), 1) : lost.size()))
          lose(host, rail, peer);
      }
    }
  }

  // An idle host, another job's crash on each host, and an outage that was over before the job began.
  void add_bystanders() {
    add(hosts_, kBooted, kAsked, {.kind = FactKind::watched, .status = 3, .value = 1});
    for (int host = 0; host <= hosts_; ++host) {
      const Owner other{.pid = 7000, .process = "notebook", .workload = "slurm:6"};
      add(host, kOnset - kSecond, kOnset - kSecond,
          {.kind = FactKind::process_ended, .owner = other, .status = SIGSEGV});
    }
    add(1, kBooted + 400 * kSecond, kBooted + 404 * kSecond,
        {.kind = FactKind::link_down, .device = device_of(1, 0), .port = 1});
  }

  std::mt19937 dice_;
  Telling telling_;
  int hosts_ = 0;
  int rails_ = 0;
  int rail_ = 0;
  bool is_ring_ = false;
  bool aborts_ = false;
  std::vector<Fact> facts_;
};

void expect_same_verdicts(Telling telling) {
  for (unsigned seed = 0; seed < kJobs; ++seed)
    ASSERT_EQ(Job(seed, telling).verdicts(), Job(seed, {}).verdicts()) << "seed " << seed;
}

TEST(Judge, GivesOneVerdictThatNamesNoHealthyHost) {
  for (unsigned seed = 0; seed < kJobs; ++seed) {
    const Job job(seed, {});
    const auto verdicts = job.verdicts();
    ASSERT_EQ(verdicts.size(), 1U) << "seed " << seed;
    const std::set<int>& named = verdicts.begin()->second;
    // A port that says nothing cannot always be told from the path to it.
    if (job.planted == Planted::dead_port && named.empty()) continue;
    ASSERT_EQ(named, job.planted <= Planted::dead_port ? std::set{job.culprit} : std::set<int>()) << "seed " << seed;
  }
}

TEST(Judge, NamesOfHostsDevicesAndJobsChangeNoVerdict) { expect_same_verdicts({.is_renamed = true}); }
TEST(Judge, LidsForAddressesChangeNoVerdict) { expect_same_verdicts({.has_lids = true}); }
TEST(Judge, TheOrderOfTheFactsChangesNoVerdict) { expect_same_verdicts({.is_shuffled = true}); }
TEST(Judge, BystandersAndHealedFaultsChangeNoVerdict) { expect_same_verdicts({.has_bystanders = true}); }

TEST(Judge, ALaterFailureFollowsFromTheFirstUnlessItsProcessConnectedInBetween) {
  const auto lost_peers = [](Nanos second_connected) {
    FleetFacts fleet;
    const auto lose = [&](const char* peer, Nanos connected, Nanos time) {
      fleet.add_stored({.kind = FactKind::retries_exceeded,
                        .grade = Grade::counted,
                        .host = "a",
                        .device = "mlx5_0",
                        .peer = Address::of(peer),
                        .owner = {.pid = 7, .process = "server", .workload = "slurm:7"},
                        .begin = time,
                        .known = time,
                        .last = time,
                        .age = time - connected,
                        .retry_time = kRetries,
                        .finding = FindingKind::qp_failed});
    };
    lose("10.0.0.2", kConnected, kOnset);
    lose("10.0.0.3", second_connected, kOnset + 60 * kSecond);
    const std::vector<const Fact*> prepared = fleet.prepare([](const Fact& /*end*/) { return false; });
    const Placed placed(prepared);
    std::set<Address> peers;
    for (const Verdict& verdict : judge(placed, {kAsked, true}).verdicts) {
      for (const Culprit& culprit : verdict.culprits) peers.insert(culprit.address);
    }
    return peers;
  };
  EXPECT_EQ(lost_peers(kConnected), std::set{Address::of("10.0.0.2")});
  EXPECT_EQ(lost_peers(kOnset + 30 * kSecond), (std::set{Address::of("10.0.0.2"), Address::of("10.0.0.3")}));
}

TEST(Judge, OneHostsClockChangesNoVerdict) {
  for (const Nanos ahead : {-7200 * kSecond, -40 * kSecond, 300 * kSecond})
    expect_same_verdicts({.first_clock_ahead = ahead});
}

TEST(Judge, AMissingAnswerNeverTakesAnotherHostForDown) {
  for (unsigned seed = 0; seed < kJobs; ++seed) {
    const Job job(seed, {.lacks_first_answer = true});
    std::set<int> went_down;
    job.verdicts(&went_down);
    if (job.planted == Planted::dead_host && job.culprit != 0) went_down.erase(job.culprit);
    ASSERT_EQ(went_down, std::set<int>()) << "seed " << seed;
  }
}

}  // namespace
}  // namespace cmwatch::judge_test
