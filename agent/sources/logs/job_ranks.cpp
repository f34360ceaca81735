#include "agent/sources/logs/job_ranks.h"

#include <fmt/format.h>

#include <algorithm>
#include <vector>

#include "probes/events/text.h"

namespace cmwatch {
namespace {

constexpr int kMaxRanks = 1 << 18;

// "rank 2", "ranks 0, 1 and 3", or "511 ranks".
std::string ranks_in_words(std::vector<int> ranks) {
  constexpr std::size_t kMostNamed = 8;
  if (ranks.size() > kMostNamed) return counted(ranks.size(), "rank");
  const int last = ranks.back();
  ranks.pop_back();
  return ranks.empty() ? fmt::format("rank {}", last) : fmt::format("ranks {} and {}", fmt::join(ranks, ", "), last);
}

}  // namespace

void JobRanks::notice(const dialect::Statement& statement, int rank) {
  using dialect::Role;
  const std::string host = printable(statement.host, 64);
  // Slurm's own lines name the batch host.
  if (!host.empty() && !is_schedulers(statement.sign) && hosts_.size() < kMaxRanks) hosts_.insert(host);
  const bool waits = statement.sign == Sign::collective_timed_out;
  const bool of_group = waits || statement.role == Role::enqueued || statement.role == Role::connected;
  if (waits && rank != dialect::kNoRank && rank != statement.group_rank) waits_in_subgroup_ = true;
  if (of_group && (rank == dialect::kNoRank || statement.role == Role::connected)) rank = statement.group_rank;
  if (rank < 0 || rank >= kMaxRanks) return;
  // The ranks of a smaller communicator are numbered apart.
  if (statement.role == Role::connected) {
    if (statement.count < size_) return;
    if (statement.count > size_) places_.erase(places_.begin(), places_.lower_bound(static_cast<int>(size_)));
    size_ = std::min<std::int64_t>(statement.count, kMaxRanks);
  }
  if (!host.empty()) places_.try_emplace(rank, host);
  if (waits) waits_.try_emplace(rank, Wait{statement.object, statement.note});
  if (statement.role == Role::enqueued) enqueued_.try_emplace(rank, statement.object);
}

std::string JobRanks::host_of(int rank) const {
  const auto place = places_.find(rank);
  return place != places_.end() ? place->second : "";
}

// A rank that timed out was waiting, whichever collective it was in. Only the default group's members are known.
JobRanks::Hang JobRanks::hang() const {
  if (waits_.empty() || waits_in_subgroup_) return {};
  const auto& [first_rank, first] = *std::ranges::min_element(waits_, {}, [](auto& of) { return of.second.sequence; });
  std::vector<int> waiting;
  for (const auto& [rank, wait] : waits_) {
    if (wait.sequence == first.sequence && wait.operation != first.operation)
      return {.words =
                  fmt::format("rank {} called {} as collective {}, and rank {} called {}: that is the program's bug",
                              first_rank, first.operation, first.sequence, rank, wait.operation)};
    // The count of the default group is below that of the collective, so it waits in another.
    if (const auto own = enqueued_.find(rank); own != enqueued_.end() && own->second < wait.sequence) return {};
    if (wait.sequence == first.sequence) waiting.push_back(rank);
  }
  // Sends and receives are numbered apart, and involve two ranks.
  if (first.operation == "SEND" || first.operation == "RECV" || first.operation == "COALESCED") return {};
  const int size = std::max(
      {static_cast<int>(size_), waits_.rbegin()->first + 1, enqueued_.empty() ? 0 : enqueued_.rbegin()->first + 1});
  std::vector<int> behind;
  std::vector<int> silent;
  for (int rank = 0; rank < size; ++rank) {
    if (waits_.contains(rank)) continue;
    const auto entered = enqueued_.find(rank);
    if (entered == enqueued_.end()) silent.push_back(rank);
    if (entered != enqueued_.end() && entered->second < first.sequence) behind.push_back(rank);
  }
  const std::string wait = fmt::format("{} {} in {} {}", ranks_in_words(waiting),
                                       waiting.size() == 1 ? "waits" : "wait", first.operation, first.sequence);
  if (!behind.empty()) {
    const int last = *std::ranges::min_element(behind, {}, [&](int rank) { return enqueued_.at(rank); });
    return {last, false, fmt::format("{}, and {} had not entered it", wait, ranks_in_words(behind))};
  }
  // The launcher stops the ranks once one has timed out, and a file may hold only some ranks' lines. So of several
  // silent ranks, most only waited. And a rank can leave a collective that has a root before the others do.
  const bool needs_all = first.operation.starts_with("ALL") || contains(first.operation, "REDUCE_SCATTER") ||
                         first.operation.starts_with("_ALL") || first.operation == "BARRIER";
  if (silent.size() == 1 && waiting.size() > 1 && waiting.size() == waits_.size() && needs_all)
    return {silent.front(), false, fmt::format("{}, and rank {} is silent", wait, silent.front())};
  if (silent.empty() && size == size_) return {.none_was_late = true};
  return {.words = silent.empty() ? wait + "; if the job has no other rank, none was late"
                                  : fmt::format("{}; nothing is known of {}", wait, ranks_in_words(silent))};
}

}  // namespace cmwatch
