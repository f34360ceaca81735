// The CM's enumerations and ours. Each list feeds an enum, its lower-case names and its labels in a trace.
// Values are positions and are stored in recordings: append only.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

// clang-format off
#define CMWATCH_ORIGINS(X) X(engine) X(preload) X(tracefs) X(kprobe) X(kmsg) X(netlink) X(sysfs) X(agent)
#define CMWATCH_ALL_ORIGINS(X) CMWATCH_ORIGINS(X) X(log) /* a job's saved log, which no trace holds */
#define CMWATCH_SOURCES(X) X(lttng) X(tracefs) X(kprobe) X(kmsg) X(sysfs) X(netlink)
#define CMWATCH_SIDES(X) X(active) X(passive)
#define CMWATCH_PHASES(X) X(addr) X(route) X(handshake)
#define CMWATCH_CAUSES(X) X(kernel) X(unacked_events)
#define CMWATCH_ALL_CAUSES(X) CMWATCH_CAUSES(X) X(claimed) /* in the kernel, says an unprivileged program */
#define CMWATCH_ENDINGS(X) X(clean) X(timeout) X(destroyed) X(device_removed) X(reset) X(send_error)
#define CMWATCH_OUTCOMES(X) \
  X(established) X(rejected) X(unreachable) X(addr_error) X(route_error) X(connect_error) X(abandoned)
#define CMWATCH_STEPS(X) \
  X(addr_resolved) X(route_resolved) X(request_sent) X(reply_sent) X(listening) X(disconnecting) \
  X(neighbour_changed) X(multicast_joined)
#define CMWATCH_CALLS(X) \
  X(bind_addr) X(listen) X(resolve_addr) X(resolve_route) X(create_qp) X(connect) X(accept) X(reject) \
  X(establish) X(disconnect) X(destroy_id) X(get_cm_event) X(join_multicast) X(migrate_id)
#define CMWATCH_CM_EVENTS(X) \
  X(addr_resolved) X(addr_error) X(route_resolved) X(route_error) X(connect_request) X(connect_response) \
  X(connect_error) X(unreachable) X(rejected) X(established) X(disconnected) X(device_removal) \
  X(multicast_join) X(multicast_error) X(addr_change) X(timewait_exit)
#define CMWATCH_CM_STATES(X) \
  X(idle) X(listen) X(req_sent) X(req_rcvd) X(mra_req_sent) X(mra_req_rcvd) X(rep_sent) X(rep_rcvd) \
  X(mra_rep_sent) X(mra_rep_rcvd) X(established) X(dreq_sent) X(dreq_rcvd) X(timewait) X(sidr_req_sent) \
  X(sidr_req_rcvd)
#define CMWATCH_ASYNC_EVENTS(X) \
  X(cq_err) X(qp_fatal) X(qp_req_err) X(qp_access_err) X(comm_est) X(sq_drained) X(path_mig) X(path_mig_err) \
  X(device_fatal) X(port_active) X(port_err) X(lid_change) X(pkey_change) X(sm_change) X(srq_err) \
  X(srq_limit_reached) X(qp_last_wqe_reached) X(client_reregister) X(gid_change) X(wq_fatal)
#define CMWATCH_REJECT_REASONS(X) \
  X(unknown) X(no_qp) X(no_eec) X(no_resources) X(timeout) X(unsupported) X(invalid_comm_id) \
  X(invalid_comm_instance) X(invalid_service_id) X(invalid_transport_type) X(stale_conn) X(rdc_not_exist) \
  X(invalid_gid) X(invalid_lid) X(invalid_sl) X(invalid_traffic_class) X(invalid_hop_limit) \
  X(invalid_packet_rate) X(invalid_alt_gid) X(invalid_alt_lid) X(invalid_alt_sl) X(invalid_alt_traffic_class) \
  X(invalid_alt_hop_limit) X(invalid_alt_packet_rate) X(port_cm_redirect) X(port_redirect) X(invalid_mtu) \
  X(insufficient_resp_resources) X(consumer_defined) X(invalid_rnr_retry) X(duplicate_local_comm_id) \
  X(invalid_class_version) X(invalid_flow_label) X(invalid_alt_flow_label) X(reserved) \
  X(vendor_option_not_supported)
#define CMWATCH_MESSAGES(X) \
  X(req) X(mra) X(rej) X(rep) X(rtu) X(dreq) X(drep) X(sidr_req) X(sidr_rep) X(lap) X(apr)
#define CMWATCH_COUNTER_GROUPS(X) X(cm_tx_msgs) X(cm_tx_retries) X(cm_rx_msgs) X(cm_rx_duplicates)
#define CMWATCH_WC_STATUSES(X) \
  X(success) X(loc_len_err) X(loc_qp_op_err) X(loc_eec_op_err) X(loc_prot_err) X(wr_flush_err) X(mw_bind_err) \
  X(bad_resp_err) X(loc_access_err) X(rem_inv_req_err) X(rem_access_err) X(rem_op_err) X(retry_exc_err) \
  X(rnr_retry_exc_err) X(loc_rdd_viol_err) X(rem_inv_rd_req_err) X(rem_abort_err) X(inv_eecn_err) \
  X(inv_eec_state_err) X(fatal_err) X(resp_timeout_err) X(general_err)
#define CMWATCH_REFUSALS(X) X(reject_issued) X(no_listener) X(stale_reply) X(dreq_sent) X(sidr_reject)
#define CMWATCH_QP_STATES(X) X(reset) X(init) X(rtr) X(rts) X(sqd) X(sqe) X(err)
/* `ack_timeouts`: a first error while ACK timeouts rose, on a device that does not count exceeded retries. */
#define CMWATCH_QP_FAILURES(X) X(setup) X(retry_exceeded) X(rnr_retry_exceeded) X(other) X(ack_timeouts)
/* What a dump listed: nothing to go by; the QPs in error; all but a few that it may have skipped; all. */
#define CMWATCH_QP_DUMPS(X) X(failed) X(errors) X(most) X(all)
/* QP1 carries the CM's messages. Only recordings of release 0.1.0 know its state. */
#define CMWATCH_QP1_STATES(X) X(ready) X(failed) X(unknown)
/* `set_down`: by an administrator. A representor stands for another function's port in switchdev mode. */
#define CMWATCH_PORT_ROLES(X) X(link) X(set_down) X(representor) X(awaits_manager) /* linked, and not yet ACTIVE */
/* Who ended a process. A launcher ends a job's other ranks when one fails, and all when the job is cancelled. */
#define CMWATCH_KILLERS(X) X(unknown) X(launcher) X(oom_killer)
#define CMWATCH_PROCESS_NEWS(X) X(exiting) X(signalled) X(chosen_by_oom_killer)
#define CMWATCH_LINK_MEASURES(X) \
  X(retransmissions) X(pause) X(physical_errors) X(rate) X(gaps) /* in what it received */ X(ack_timeouts) X(pcie)
#define CMWATCH_VERBS_CALLS(X) \
  X(unknown) X(get_device_list) X(open_device) X(alloc_pd) X(reg_mr) X(create_cq) X(create_qp) X(create_srq) X(create_ah) \
  X(modify_qp) X(query_gid)
#define CMWATCH_GID_TYPES(X) X(ib) X(v1) X(v2)
#define CMWATCH_ID_STATES(X) X(idle) X(listening) X(connecting) X(established) X(disconnecting) X(closed)

#define CMWATCH_ENUMERATOR(label) label,
#define CMWATCH_LABEL(label) std::string_view{#label},
#define CMWATCH_NAMED_ENUM(Type, LIST) \
  enum class Type : std::uint8_t { LIST(CMWATCH_ENUMERATOR) }; \
  template <> inline constexpr auto kNames<Type> = std::array{LIST(CMWATCH_LABEL)}
// clang-format on

namespace cmwatch {

// No array, so that storing or naming an enum that has no list does not compile.
template <typename Enum>
inline constexpr auto kNames = nullptr;

CMWATCH_NAMED_ENUM(Origin, CMWATCH_ALL_ORIGINS);
CMWATCH_NAMED_ENUM(Source, CMWATCH_SOURCES);
CMWATCH_NAMED_ENUM(Side, CMWATCH_SIDES);
CMWATCH_NAMED_ENUM(Phase, CMWATCH_PHASES);
CMWATCH_NAMED_ENUM(Cause, CMWATCH_ALL_CAUSES);
CMWATCH_NAMED_ENUM(Ending, CMWATCH_ENDINGS);
CMWATCH_NAMED_ENUM(Outcome, CMWATCH_OUTCOMES);
CMWATCH_NAMED_ENUM(Step, CMWATCH_STEPS);
CMWATCH_NAMED_ENUM(Call, CMWATCH_CALLS);
CMWATCH_NAMED_ENUM(CmEvent, CMWATCH_CM_EVENTS);
CMWATCH_NAMED_ENUM(CmState, CMWATCH_CM_STATES);
CMWATCH_NAMED_ENUM(AsyncEvent, CMWATCH_ASYNC_EVENTS);
CMWATCH_NAMED_ENUM(RejectReason, CMWATCH_REJECT_REASONS);
CMWATCH_NAMED_ENUM(Message, CMWATCH_MESSAGES);
CMWATCH_NAMED_ENUM(CounterGroup, CMWATCH_COUNTER_GROUPS);
CMWATCH_NAMED_ENUM(IdState, CMWATCH_ID_STATES);
CMWATCH_NAMED_ENUM(WcStatus, CMWATCH_WC_STATUSES);
CMWATCH_NAMED_ENUM(Refusal, CMWATCH_REFUSALS);
CMWATCH_NAMED_ENUM(QpState, CMWATCH_QP_STATES);
CMWATCH_NAMED_ENUM(QpFailure, CMWATCH_QP_FAILURES);
CMWATCH_NAMED_ENUM(QpDump, CMWATCH_QP_DUMPS);
CMWATCH_NAMED_ENUM(Qp1, CMWATCH_QP1_STATES);
CMWATCH_NAMED_ENUM(PortRole, CMWATCH_PORT_ROLES);
CMWATCH_NAMED_ENUM(GidType, CMWATCH_GID_TYPES);
CMWATCH_NAMED_ENUM(KilledBy, CMWATCH_KILLERS);
CMWATCH_NAMED_ENUM(ProcessNews, CMWATCH_PROCESS_NEWS);
CMWATCH_NAMED_ENUM(LinkMeasure, CMWATCH_LINK_MEASURES);
CMWATCH_NAMED_ENUM(VerbsCall, CMWATCH_VERBS_CALLS);

constexpr bool is_closing(QpState state) { return state == QpState::err || state == QpState::reset; }

template <typename Enum>
constexpr int number(Enum value) {
  return static_cast<int>(value);
}

// The only way from a number that came from outside to an enum.
template <typename Enum>
constexpr std::optional<Enum> to_enum(std::int64_t value) {
  if (value < 0 || value >= static_cast<std::int64_t>(kNames<Enum>.size())) return std::nullopt;
  return static_cast<Enum>(value);
}

template <typename Enum>
constexpr std::string_view name(Enum value) {
  return kNames<Enum>[static_cast<std::size_t>(value)];
}

template <typename Enum>
constexpr std::string_view name(std::optional<Enum> value) {
  return value ? name(*value) : "unknown";
}

template <typename Enum>
constexpr std::string_view name_of(std::int64_t value) {
  return name(to_enum<Enum>(value));
}

template <typename Enum>
constexpr std::optional<Enum> from_name(std::string_view text) {
  for (std::size_t i = 0; i < kNames<Enum>.size(); ++i) {
    if (kNames<Enum>[i] == text) return static_cast<Enum>(i);
  }
  return std::nullopt;
}

template <typename Enum>
constexpr auto all() {
  std::array<Enum, kNames<Enum>.size()> values{};
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = static_cast<Enum>(i);
  return values;
}

}  // namespace cmwatch
