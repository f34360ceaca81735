#include "agent/judge/rules.h"

#include <algorithm>

namespace cmwatch::rules {
namespace {

using enum Scope;
using C = FaultCause;
using F = FactKind;

constexpr Nanos s = kSecond;
constexpr std::string_view kSends = "sends complete again";
constexpr std::string_view kThrough = "a connect got through";
constexpr std::string_view kAnswers = "the peer answers again";
constexpr std::string_view kAccepts = "the server accepts again";
constexpr std::string_view kRecovered = "the driver recovered the device";

// clang-format off
constexpr auto kRows = std::to_array<Row>({
  // cause, needs, scope, ended by, ending, quiet, relapse, grace, lead, only suggests, refuted
  {C::firmware, F::firmware_failed, device, {}, {}, 0, 3 * s, 0, 30 * s},
  {C::firmware, F::command_timed_out, device, F::device_recovered, kRecovered, 300 * s, 3 * s, 0, 70 * s},
  {C::firmware, F::firmware_reported, device, {}, {}, 0, 300 * s, 0, 0, true},
  {C::device_fatal, F::device_fatal, device, {}, {}, 0, 3 * s, 0, 10 * s},
  {C::no_manager, F::no_manager, device, {}, {}, 0, 3 * s, 0, 3 * s},
  {C::port_down, F::link_down, device, {}, {}, 0, 3 * s, 0, 1 * s},
  {C::qp1_error, F::qp1_error, device, {}, {}, 0, 3 * s, 0, 10 * s},
  {C::sends_stuck, F::sends_stuck, device, {}, {}, 0, 3 * s, 0, 10 * s},
  {C::sends_fail, F::send_failed, device, F::sends_work, kSends, 60 * s, 3 * s, 1 * s, 10 * s},
  // A dead peer or a lost packet holds no reference to an id. A send that never completes does. A process destroys its
  // ids one after another, so the next one's first timeout comes 10 s later.
  {C::sends_stuck, F::destroy_waits_unseen, device, {}, {}, 0, 12 * s, 0, 10 * s, true},
  {C::sends_stuck, F::sends_overdue, device, F::sends_work, kSends, 30 * s, 3 * s, 0, 10 * s, true},
  {C::sends_stuck, F::hung_task, device, F::sends_work, kSends, 30 * s, 3 * s, 0, 10 * s, true},
  {C::link_errors, F::link_errors, host, {}, {}, 0, 3 * s},
  {C::link_slow, F::link_slow, host, {}, {}, 0, 3 * s},
  {C::pcie_slow, F::pcie_slow, host, {}, {}, 0, 3 * s},
  {C::paused, F::paused, host, {}, {}, 0, 3 * s},
  {C::module_hot, F::module_hot, host, {}, {}, 300 * s},
  {C::version_mismatch, F::versions_disagree, program, {}, {}, 300 * s},
  {C::no_device, F::device_unusable, program, {}, {}, 60 * s},
  {C::no_transport, F::no_transport, program, {}, {}, 60 * s},
  {C::memlock, F::memlock_reached, program, {}, {}, 60 * s},
  {C::gpu_memory, F::memory_unpinnable, program, {}, {}, 60 * s, 0, 0, 0, true},
  {C::bad_gid, F::gid_unusable, host, {}, {}, 60 * s},
  {C::command_refused, F::command_refused, host, F::answered, kThrough, 60 * s},
  {C::no_rdma_route, F::no_route, host, F::answered, kThrough, 30 * s},
  {C::refused_by_kernel, F::kernel_refused, host, {}, {}, 30 * s},
  {C::local_qp, F::own_qp_failed, host, F::answered, kThrough, 30 * s},
  {C::no_resources, F::no_resources, program, F::answered, kThrough, 60 * s},
  {C::fails_at_once, F::failed_at_once, host, F::answered, kThrough, 60 * s, 0, 0, 0, true},
  // A full backlog shows again only at the clients' next retry.
  {C::backlog_full, F::backlog_overflowed, host, F::listener_accepts, "the listener accepts again", 30 * s, 7 * s},
  {C::unacked_event, F::event_unacknowledged, host, {}, {}, 0, 3 * s},
  {C::handler_deadlock, F::handler_deadlock, host, {}, {}, 300 * s, 0, 0, 0, true},
  {C::handler_stuck, F::handler_stuck, host, {}, {}, 300 * s, 0, 0, 0, true},
  {C::device_held, F::device_held, host, {}, {}, 300 * s, 0, 0, 0, true},
  {C::bad_memory, F::local_protection, host, {}, {}, 60 * s, 0, 0, 0, true},
  {C::path_queries, F::path_query_unanswered, host, F::answered, kThrough, 30 * s},
  {C::destroy_hang, F::destroy_waits, host, {}, {}, 0, 3 * s, 0, 0, true},
  {C::access_violation, F::access_violation, host, {}, {}, 60 * s},
  // A healthy peer answers the retry of a lost packet well within the grace.
  {C::silent, F::unanswered, path, F::answered, kAnswers, 60 * s, 0, s / 4, 0, false, Refuted::by_an_answer},
  {C::no_neighbour, F::no_neighbour, path, F::answered, kAnswers, 60 * s},
  {C::retry_exceeded, F::retries_exceeded, path, F::data_flows, kAnswers, 60 * s},
  {C::timed_out, F::timed_out, path, F::data_flows, kAnswers, 300 * s, 0, 0, 0, true},
  {C::lossy, F::packets_lost, host, F::nothing_lost, "traffic flows without loss again", 60 * s, 20 * s},
  {C::peer_gid, F::peer_gid_empty, server, {}, {}, 60 * s, 0, 0, 0, false, Refuted::by_the_jobs_fault},
  // One reject is a mistake, and a few that a connection follows are a race.
  {C::no_listener, F::no_listener, server, F::accepted, kAccepts, 30 * s, 0, kRace, 0, false, Refuted::unless_repeated},
  {C::refused, F::refused, server, F::accepted, kAccepts, 30 * s, 0, kRace, 0, false, Refuted::unless_repeated},
  {C::receiver_not_ready, F::not_ready, server, F::data_flows, kAnswers, 60 * s},
  {C::rank_stalled, F::rank_stalled, server, {}, {}, 60 * s, 0, 0, 0, true},
  {C::remote_access, F::remote_access, server, F::data_flows, kAnswers, 60 * s, 0, 0, 0, true, Refuted::by_the_jobs_fault},
  {C::closed_early, F::closed_early, server, F::data_flows, kAnswers, 300 * s},
  {C::qp_error, F::qp_broke, server, F::data_flows, kAnswers, 60 * s, 0, 0, 0, true, Refuted::by_the_jobs_fault},
  {C::unexplained, F::unexplained, server, F::accepted, kAccepts, 60 * s},
  {C::flushed, F::flushed, server, F::data_flows, kAnswers, 60 * s, 0, 0, 0, false, Refuted::by_the_jobs_fault},
  {C::removal_waits, F::removal_waits, host, {}, {}, 300 * s, 0, 0, 0, false, Refuted::by_a_local_fault},
  {C::blocked_task, F::task_blocked, host, {}, {}, 300 * s, 0, 0, 0, false, Refuted::by_a_local_fault},
});
// clang-format on

constexpr auto kRowOfKind = [] {
  std::array<const Row*, kNames<FactKind>.size()> by_kind{};
  for (const Row& row : kRows) by_kind[static_cast<std::size_t>(row.needs)] = &row;
  return by_kind;
}();

constexpr bool has_row(FactKind kind) {
  const bool is_evidence =
      sort_of(kind) == FactSort::state || (sort_of(kind) == FactSort::failure && kind != F::retold);
  return is_evidence == std::ranges::any_of(kRows, [&](const Row& row) { return row.needs == kind; });
}
static_assert(std::ranges::all_of(all<FactKind>(), has_row),
              "each state and failure needs a row, and nothing else has one");

bool is_one_of(FactKind kind, std::initializer_list<FactKind> kinds) {
  return std::ranges::find(kinds, kind) != kinds.end();
}

}  // namespace

std::span<const Row> rows() { return kRows; }
const Row* row_for(FactKind kind) { return kRowOfKind[static_cast<std::size_t>(kind)]; }

bool is_data_plane(FactKind kind) { return kind == F::retries_exceeded || kind == F::timed_out; }

bool is_of_path(FactKind kind) { return row_for(kind) != nullptr && row_for(kind)->scope == path; }

bool harms_process(const Fact& fact) {
  return fact.finding == FindingKind::qp_failed || fact.lost_device() ||
         (row_for(fact.kind) != nullptr && (fact.owner.is_program || fact.finding == FindingKind::call_failed));
}

bool may_follow_from_device(FactKind kind) {
  if (const Row* row = row_for(kind); row != nullptr && (row->scope == device || row->scope == path)) return true;
  return is_one_of(kind, {F::peer_symptom,     F::connection_ended, F::qp_broke,       F::flushed,
                          F::closed_early,     F::destroy_waits,    F::hang_symptom,   F::device_symptom,
                          F::uses_device,      F::gid_changed,      F::no_route,       F::own_qp_failed,
                          F::command_refused,  F::no_resources,     F::failed_at_once, F::path_query_unanswered,
                          F::unexplained,      F::local_protection, F::not_ready,      F::remote_access,
                          F::access_violation, F::packets_lost,     F::link_slow,      F::gid_unusable,
                          F::device_unusable});
}

// No log shows that what went unanswered had left its host, or why a call failed there.
bool is_proof(const Fact& fact) {
  const bool log_proves = !is_one_of(fact.kind, {F::unanswered, F::retries_exceeded, F::own_qp_failed}) &&
                          (fact.kind != F::no_resources || fact.finding == FindingKind::connect_error);
  return !row_for(fact.kind)->only_suggests && fact.grade < Grade::inferred &&
         (fact.grade != Grade::logged || log_proves);
}

}  // namespace cmwatch::rules
