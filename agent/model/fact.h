// Something that a host saw, with no word of whose fault it is. Facts are all that the judge gets.
#pragma once

#include <memory>
#include <span>
#include <variant>
#include <vector>

#include "agent/model/fault_catalog.h"
#include "agent/model/finding_catalog.h"
#include "agent/model/subject.h"

// X(kind, sort). The names are stored: add, never change.
// clang-format off
#define CMWATCH_FACT_KINDS(X) \
  X(firmware_failed, state) X(device_fatal, state) X(link_down, state) X(qp1_error, state) X(sends_stuck, state) \
  X(no_manager, state) X(link_errors, state) X(link_slow, state) X(paused, state) \
  X(destroy_waits, state)         /* in the kernel, where a stalled send would have shown */ \
  X(destroy_waits_unseen, state)  /* the same, where it would not */ \
  X(event_unacknowledged, state) \
  X(command_timed_out, failure) X(command_refused, failure) X(send_failed, failure) X(hung_task, failure) \
  X(sends_overdue, failure)       /* nothing has completed since a request, on a kernel that shows no posts */ \
  X(no_route, failure) X(kernel_refused, failure) X(own_qp_failed, failure) X(no_resources, failure) \
  X(failed_at_once, failure) X(backlog_overflowed, failure) X(handler_deadlock, failure) X(handler_stuck, failure) \
  X(device_held, failure) X(removal_waits, failure) X(task_blocked, failure) X(local_protection, failure) \
  X(path_query_unanswered, failure) X(unanswered, failure) X(no_neighbour, failure) X(retries_exceeded, failure) \
  X(timed_out, failure) X(no_listener, failure) X(refused, failure) X(not_ready, failure) X(remote_access, failure) \
  X(access_violation, failure) X(closed_early, failure) X(unexplained, failure) X(qp_broke, failure) X(flushed, failure) \
  X(memlock_reached, failure) X(memory_unpinnable, failure) X(gid_unusable, failure) X(peer_gid_empty, failure) \
  X(device_unusable, failure) X(versions_disagree, failure) \
  X(packets_lost, failure)        /* on their way to the peer, or to some of several */ \
  X(retold, failure)              /* a fault in an agent's log; detail: its cause */ \
  X(peer_symptom, effect) X(device_symptom, effect) X(hang_symptom, effect) X(rejected_here, effect) \
  X(connection_ended, effect)     /* without the peer's word; detail: a CloseReason */ \
  X(uses_device, effect) X(gid_changed, effect) X(mra_arrived, effect) \
  X(answered, success)            /* the peer's kernel sent something */ \
  X(accepted, success)            /* by the peer's listener */ \
  X(request_heard, success) X(listener_accepts, success) X(data_flows, success) \
  X(sends_work, success) X(device_works, success) X(device_recovered, success) \
  X(process_ended, context)       /* status: as wait() gives it, or kOnlyClosedQps; detail: a KilledBy */ \
  X(watched, context)             /* status: the bits of `sight`; value: 1 from an agent */ \
  X(booted, context) X(has_address, context) \
  X(agent_absent, context)        /* it was asked; status: kHostIsSilent, or 0 */ \
  X(collective_timed_out, effect) /* value: 1 if every rank had entered it */ \
  X(packets_missed, effect)       /* on their way here */ \
  X(nothing_lost, success) \
  X(connected_with, context)      /* value: the QPs' MTU; detail: their GID's type */ \
  X(port_accepted, success)       /* by an operator, as it is now */ \
  X(unwatched, context)           /* its facts of this time are gone, or only those of the owner's uid */ \
  X(unverified, context)          /* that the host is the one that was meant; status: kNotAskedFor, or 0 */ \
  X(has_qps, context) X(clock_checked, context) X(lost_by_scheduler, context) \
  X(no_transport, failure) X(module_hot, failure) \
  X(rank_stalled, failure)        /* the peer is the rank that the others wait for */ \
  X(firmware_reported, state)     /* a health report that asks for no reset; it is closed at once */ \
  X(pcie_slow, state) X(progress_sampled, effect) \
  X(notice, context)              /* it bears on no verdict, so it is only put in words */

/* Best first. `inferred`: the likely reading of what was seen. `claimed`: an unprivileged program said so. */
#define CMWATCH_GRADES(X) X(traced) X(counted) X(probed) X(logged) X(inferred) X(claimed)
/* What ended a process or a job, if RDMA did not. The names are stored. */
#define CMWATCH_END_REASONS(X) \
  X(exception) X(crash) X(abort) X(gpu_memory) X(host_memory) X(gpu_error) X(time_limit) X(cancelled) X(preempted) \
  X(node_failure)
#define CMWATCH_CLOSE_REASONS(X) X(silently) X(after_asking) X(qp_failed)
#define CMWATCH_FACT_SORT(kind, sort) FactSort::sort,
// clang-format on

namespace cmwatch {

enum class FactKind : std::uint8_t { CMWATCH_FACT_KINDS(CMWATCH_FIRST_ENUMERATOR) };
template <>
inline constexpr auto kNames<FactKind> = std::array{CMWATCH_FACT_KINDS(CMWATCH_FIRST_LABEL)};
CMWATCH_NAMED_ENUM(Grade, CMWATCH_GRADES);
CMWATCH_NAMED_ENUM(EndReason, CMWATCH_END_REASONS);
CMWATCH_NAMED_ENUM(CloseReason, CMWATCH_CLOSE_REASONS);

// A state lasts until it is closed. An effect is no evidence by itself.
enum class FactSort : std::uint8_t { state, failure, effect, success, context };
constexpr FactSort sort_of(FactKind kind) {
  constexpr std::array kSorts{CMWATCH_FACT_KINDS(CMWATCH_FACT_SORT)};
  return kSorts[static_cast<std::size_t>(kind)];
}

constexpr bool is_hang_state(FactKind kind) {
  return kind == FactKind::destroy_waits || kind == FactKind::destroy_waits_unseen ||
         kind == FactKind::event_unacknowledged;
}

// Whether the state keeps a device from carrying traffic, and does not just slow it.
constexpr bool stops_device(FactKind kind) {
  using enum FactKind;
  return kind == firmware_failed || kind == device_fatal || kind == link_down || kind == qp1_error ||
         kind == sends_stuck || kind == no_manager;
}

// Whether the fact's service is a port of its own host.
constexpr bool is_about_own_listener(FactKind kind) {
  return kind == FactKind::backlog_overflowed || kind == FactKind::listener_accepts || kind == FactKind::rejected_here;
}

inline constexpr int kOnlyClosedQps = -1;
inline constexpr int kHostIsSilent = 1;  // not even its kernel answered
inline constexpr int kNotAskedFor = 1;   // only a failure pointed at it
inline constexpr int kOutsidePage = 1;   // the status of a time that is unwatched only because it is too early or late
// The status of a fault in an agent's log, unless it is over.
inline constexpr int kStillActive = 1;
inline constexpr int kWentStale = 2;
inline constexpr int kWhileBooting = 1;  // the status of a link that goes down as its interface is set up

namespace sight {
inline constexpr int kConnections = 1;
inline constexpr int kQps = 2;
}  // namespace sight

// One end of a connection, as its own host knows it.
struct QpRef {
  Address peer{};
  std::uint32_t number = 0;
  std::uint32_t remote = 0;
};

struct OwnedQps {
  Owner owner{};
  std::vector<QpRef> qps{};
  std::vector<std::uint32_t> connected{};  // of connected_with: when each was, in ms after the fact's begin
};

// Of a failure, the QPs among which are those that failed. Of a process, those that it connected, or had at its end.
struct QpList {
  std::vector<OwnedQps> owners{};
  bool is_whole = false;  // no peer outside it can be meant

  std::size_t size() const;
};

// Each is stored by its name. A FactKind is the state that `uses_device` met, and a Cause is what a hang waits for.
// A failure has a QpFailure if each QP that it lists is known to have failed.
using FactDetail = std::variant<std::monostate, FactKind, FaultCause, KilledBy, CloseReason, Cause, GidType, QpFailure>;

struct ProgressSample;

struct Fact {
  FactKind kind = FactKind::peer_symptom;
  Grade grade = Grade::traced;
  Name host{};
  std::uint16_t boot = 0;  // counts up where a log's clock starts again
  Name device{};
  std::uint8_t port = 0;
  Address source{};
  Address peer{};
  std::uint16_t service = 0;  // the listener's port, here or there
  Owner owner{};
  FactDetail detail{};
  int status = 0;
  std::int64_t value = 0;  // tells states of one kind apart
  Nanos begin = 0;         // at the earliest: when the request left, or the counter was last read
  Nanos known = 0;
  Nanos last = 0;        // of several alike; of a state that is closed, its end
  Nanos age = 0;         // of the QP that failed, where that is known
  Nanos retry_time = 0;  // how long that QP tries before it fails, by its timeout and retry count
  std::shared_ptr<const QpList> qps{};
  std::shared_ptr<const ProgressSample> progress{};
  bool open = false;       // a state that lasts
  bool is_unused = false;  // no job or storage client has used its device
  std::uint64_t count = 1;
  std::optional<FindingKind> finding{};  // what `count` counts
  std::optional<EndReason> reason{};     // of process_ended
  Name words{};                          // a sentence of evidence
  Name advice{};                         // that is particular to its program
  Name ending{};                         // how we know that a state is over
  std::uint64_t order = 0;               // among its host's facts, for those of one instant
  std::uint64_t id = 0;
  std::uint64_t fault = 0;  // the id of the fault that its host gave for it

  bool is_from_log() const { return grade == Grade::logged || owner.is_program; }
  std::span<const OwnedQps> listed() const { return qps ? std::span(qps->owners) : std::span<const OwnedQps>(); }
  template <typename Detail>
  std::optional<Detail> get() const {
    const auto* held = std::get_if<Detail>(&detail);
    return held != nullptr ? std::optional(*held) : std::nullopt;
  }
  bool is(FactDetail what) const { return detail == what; }
  // Its owner had QPs on a device as that stopped working.
  bool lost_device() const { return kind == FactKind::uses_device && stops_device(get<FactKind>().value_or(kind)); }
  Subject subject() const;
};

inline constexpr Nanos kFactsKept = 24 * 3600 * kSecond;  // by an agent

struct FactLimits {
  std::size_t current = 16'384;
  std::size_t troubles = 4096;  // in the history
  std::size_t successes = 4096;
  std::size_t listed_qps = 131'072;
  std::size_t listed_of_process = 64;  // its first connections, which are enough to pair it with its peers
};

// A fact about the subject's device, owner and peer, at one instant.
Fact fact_about(FactKind kind, const Subject& subject, Nanos time);

}  // namespace cmwatch
