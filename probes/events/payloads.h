// What each kind of event says. CMWATCH_STORED names the slot of the version 1 record that holds each field, so this
// file is also the reference for recordings and for the probe's socket. Numbers and slots are released: add only.
#pragma once

#include <cstdint>
#include <optional>

#include "probes/events/log_signs.h"
#include "probes/events/names.h"
#include "probes/events/qp_setup.h"
#include "probes/events/text_id.h"

// X(stored number, stored name, type, the topics whose trackers must handle it)
// clang-format off
#define CMWATCH_PAYLOADS(X) \
  X(0, connect_begin, AttemptBegan, application) \
  X(1, progress, StepDone, application) \
  X(2, connect, AttemptEnded, application) \
  X(3, disconnect, ConnectionEnded, application) \
  X(4, remove, ToldOfRemoval, application) \
  X(5, qp_event, QpEvent, application | qp) \
  X(6, port_event, PortEvent, application | port) \
  X(7, inline_thresh, InlineSizes, application | id) \
  X(8, call, CallReturned, application) \
  X(9, destroy_begin, DestroyBegan, application) \
  X(10, destroy_timeout, DestroyTimedOut, application) \
  X(11, destroy_end, DestroyEnded, application) \
  X(12, cm_attach, IdAttached, id) \
  X(13, cm_event, CmEventRaised, id) \
  X(14, cm_event_done, CmEventHandled, id) \
  X(15, cm_send, MessageSent, id) \
  X(16, cm_reject_reason, RejectSent, id) \
  X(17, cm_no_listener, RefusalStep, id) \
  X(18, cm_qp_create, KernelQpCreated, id) \
  X(19, cm_qp_owner, KernelQpOwner, id) \
  X(20, cm_disconnect, DisconnectCalled, id) \
  X(21, cm_destroy, IdDestroyed, id | qp) \
  X(22, cm_destroy_enter, CmDestroyEntered, destroy) \
  X(23, cm_destroy_timeout, CmDestroyTimedOut, destroy) \
  X(24, cm_destroy_return, CmDestroyReturned, destroy) \
  X(25, cm_device_added, DeviceAdded, port | send) \
  X(26, cm_device_removed, DeviceRemoved, id | port | send) \
  X(27, rpcrdma_transport, RpcTransport, ignored) \
  X(28, removal_held, RemovalHeld, device) \
  X(29, log_timeout, LoggedTimeout, destroy | log) \
  X(30, log_suppressed, LoggedSuppression, destroy | log) \
  X(31, log_hung_task, LoggedHungTask, destroy | log) \
  X(32, unused, Unused, ignored) \
  X(33, log_removal, LoggedRemoval, device) \
  X(34, log_tail, LogTail, ignored) \
  X(35, inventory_begin, InventoryBegan, id | qp) \
  X(36, inventory_id, IdListed, id) \
  X(37, inventory_end, InventoryEnded, id | qp) \
  X(38, device_seen, DeviceSeen, device | port) \
  X(39, cm_counter, CmCounter, device | port) \
  X(40, coverage, Coverage, host | qp) \
  X(41, loss, Loss, host | qp) \
  X(42, process_exit, ProcessExited, host) \
  X(43, tick, Tick, ignored) \
  X(44, malformed, Malformed, application | host) \
  X(45, mad_post, MadPosted, send) \
  X(46, mad_done, MadCompleted, send) \
  X(47, cm_send_error, SendGivenUp, id) \
  X(48, cm_resolve, ResolveBegan, id) \
  X(49, cm_resolve_return, ResolveReturned, id) \
  X(50, iw_connect, IwarpConnectBegan, id) \
  X(51, iw_connect_return, IwarpConnectReturned, id) \
  X(52, iw_reject, IwarpRejected, id) \
  X(53, device_moving, DeviceMoving, id) \
  X(54, cm_destroy_waits, CmDestroyWaits, destroy) \
  X(55, cm_destroys_listed, CmDestroysListed, destroy) \
  X(56, inventory_device, DeviceListed, id | qp) \
  X(57, port_listed, PortListed, port) \
  X(58, boot, Booted, host) \
  X(59, forked, Forked, application) \
  X(60, qp_move, QpMoved, qp) \
  X(61, qp_destroy, QpDestroyed, qp) \
  X(62, qp_errors, QpErrorsCounted, qp) \
  X(63, qp_listed, QpListed, qp) \
  X(64, qp_dump_end, QpDumpEnded, qp) \
  X(65, qp_watch, QpWatch, qp) \
  X(66, traffic, TrafficSeen, qp) \
  X(67, log_sign, LoggedSign, log) \
  X(68, process_end, ProcessEnded, host) \
  X(69, process_sign, ProcessSign, ignored) \
  X(70, gids_listed, GidsListed, device) \
  X(71, link_sample, LinkSampled, port) \
  X(72, port_known, PortKnown, port) \
  X(73, verbs_failed, VerbsFailed, device)

#define CMWATCH_STORED(Type, ...) \
  bool operator==(const Type&) const = default; \
  static void each_field(auto& self, auto&& visit) { __VA_ARGS__; }
#define CMWATCH_IN(slot, field) visit(In<Slot::slot>{}, #field, self.field)
// clang-format on

namespace cmwatch {

using Nanos = std::int64_t;

// `id` and `workload` are the header's, and free only in events that are about no id, or have no owner. `setup`
// is stored in place of `text`.
enum class Slot : std::uint8_t { id, code, detail, status, value, extra, text, workload, setup };
template <Slot>
struct In {};

// Of an event whose kind and header say it all.
struct NoFields {
  bool operator==(const NoFields&) const = default;
  static void each_field(auto& /*self*/, auto&& /*visit*/) {}
};

// Who takes an event from the analyzer. `ignored` events matter to the daemon alone, or only move time on.
namespace topic {
enum : std::uint16_t {
  application = 1,
  id = 2,
  destroy = 4,
  device = 8,
  host = 16,
  send = 32,
  port = 64,
  qp = 128,
  log = 1 << 14,
  ignored = 1 << 15,
  all = 0xffff
};
}  // namespace topic

// From applications, through the rdma_cm provider. The header's id is the process's own number for the CM id.

struct AttemptBegan {
  Side side = Side::active;
  CMWATCH_STORED(AttemptBegan, CMWATCH_IN(detail, side))
};

struct StepDone {
  Step step = Step::addr_resolved;
  Nanos duration = 0;  // of address and route resolution only
  CMWATCH_STORED(StepDone, CMWATCH_IN(code, step), CMWATCH_IN(value, duration))
};

struct AttemptEnded {
  Outcome outcome = Outcome::established;
  Side side = Side::active;
  int status = 0;       // the CM's own: see status.h
  Nanos handshake = 0;  // 0: unknown
  bool datagram = false;
  CMWATCH_STORED(AttemptEnded, CMWATCH_IN(code, outcome), CMWATCH_IN(detail, side), CMWATCH_IN(status, status),
                 CMWATCH_IN(value, handshake), CMWATCH_IN(extra, datagram))
};

struct ConnectionEnded {
  Ending ending = Ending::clean;
  int status = 0;
  CMWATCH_STORED(ConnectionEnded, CMWATCH_IN(code, ending), CMWATCH_IN(status, status))
};

struct ToldOfRemoval : NoFields {};

// Also from the kernel.
struct QpEvent {
  AsyncEvent type = AsyncEvent::qp_fatal;
  std::uint32_t qp = 0;  // 0: unknown
  CMWATCH_STORED(QpEvent, CMWATCH_IN(code, type), CMWATCH_IN(value, qp))
};

// Also from the kernel.
struct PortEvent {
  AsyncEvent type = AsyncEvent::port_err;
  std::uint32_t port = 0;  // 0: unknown, or the whole device
  CMWATCH_STORED(PortEvent, CMWATCH_IN(code, type), CMWATCH_IN(value, port))
};

// RPC-over-RDMA's, as negotiated. Also from the kernel.
struct InlineSizes {
  std::int64_t send = 0;
  std::int64_t receive = 0;
  CMWATCH_STORED(InlineSizes, CMWATCH_IN(value, send), CMWATCH_IN(extra, receive))
};

struct CallReturned {
  Call call = Call::bind_addr;
  int error = 0;    // errno
  Nanos wall = -1;  // -1: not timed
  Nanos cpu = 0;
  int callers = 0;  // threads that were in a call at the same time
  CMWATCH_STORED(CallReturned, CMWATCH_IN(code, call), CMWATCH_IN(status, error), CMWATCH_IN(value, wall),
                 CMWATCH_IN(extra, cpu), CMWATCH_IN(detail, callers))
};

struct DestroyBegan {
  std::optional<CmState> state{};
  CMWATCH_STORED(DestroyBegan, CMWATCH_IN(code, state))
};

struct DestroyTimedOut {
  std::optional<CmState> prior_state{};
  Cause cause = Cause::kernel;
  Nanos waited = 0;
  std::optional<CmEvent> unacked{};
  std::uint32_t fetched_by = 0;  // the thread that has not acknowledged it
  CMWATCH_STORED(DestroyTimedOut, CMWATCH_IN(code, prior_state), CMWATCH_IN(detail, cause), CMWATCH_IN(value, waited),
                 CMWATCH_IN(status, unacked), CMWATCH_IN(extra, fetched_by))
};

struct DestroyEnded {
  Nanos duration = 0;
  CMWATCH_STORED(DestroyEnded, CMWATCH_IN(value, duration))
};

// The process is forking, or has just been forked, with the ids of `owner` open. It is about no id.
struct Forked {
  std::uint32_t owner = 0;
  CMWATCH_STORED(Forked, CMWATCH_IN(value, owner))
};

// From the kernel's tracepoints and our kprobes, one for one. The header's id is the kernel's `cm.id`. An event that
// names no id belongs to what its thread did just before.

struct IdAttached : NoFields {};

struct CmEventRaised {
  CmEvent type = CmEvent::addr_resolved;
  int status = 0;
  CMWATCH_STORED(CmEventRaised, CMWATCH_IN(code, type), CMWATCH_IN(status, status))
};

struct CmEventHandled {
  CmEvent type = CmEvent::addr_resolved;
  int result = 0;  // the consumer's
  CMWATCH_STORED(CmEventHandled, CMWATCH_IN(code, type), CMWATCH_IN(status, result))
};

struct MessageSent {
  Message message = Message::req;
  std::uint32_t qp = 0;  // of a request or a reply
  CMWATCH_STORED(MessageSent, CMWATCH_IN(code, message), CMWATCH_IN(value, qp))
};

struct RejectSent {
  int reason = 0;
  CmState state = CmState::idle;
  CMWATCH_STORED(RejectSent, CMWATCH_IN(status, reason), CMWATCH_IN(code, state))
};

// The kernel's "no listener" also covers duplicate and stale requests; only the steps of one thread tell them apart.
struct RefusalStep {
  Refusal step = Refusal::reject_issued;
  CMWATCH_STORED(RefusalStep, CMWATCH_IN(code, step))
};

struct KernelQpCreated {
  int result = 0;
  CMWATCH_STORED(KernelQpCreated, CMWATCH_IN(status, result))
};

struct KernelQpOwner {
  TextId module{};
  CMWATCH_STORED(KernelQpOwner, CMWATCH_IN(text, module))
};

struct DisconnectCalled : NoFields {};

struct IdDestroyed : NoFields {};

struct CmDestroyEntered : NoFields {};

// The kernel called its own timeout function.
struct CmDestroyTimedOut {
  std::uint64_t object = 0;  // equal for one id; not its address
  std::optional<CmState> prior_state{};
  TextId stack{};
  CMWATCH_STORED(CmDestroyTimedOut, CMWATCH_IN(id, object), CMWATCH_IN(code, prior_state), CMWATCH_IN(text, stack))
};

struct CmDestroyReturned : NoFields {};

struct DeviceAdded : NoFields {};

struct DeviceRemoved : NoFields {};

// The thread takes a device to another network namespace, which its clients see as a removal.
struct DeviceMoving : NoFields {};

// A management datagram of the CM or for the subnet administrator went onto a port's send queue.
struct MadPosted {
  std::uint64_t transaction = 0;  // its retries and its closing reject share it
  std::uint32_t device_index = 0;
  std::uint8_t port = 0;
  std::optional<Message> message{};  // none for the subnet administrator
  bool retry = false;
  bool completed = false;  // at once and well, so that no MadCompleted follows
  CMWATCH_STORED(MadPosted, CMWATCH_IN(id, transaction), CMWATCH_IN(value, device_index), CMWATCH_IN(detail, port),
                 CMWATCH_IN(code, message), CMWATCH_IN(extra, retry), CMWATCH_IN(status, completed))
};

struct MadCompleted {
  std::uint64_t transaction = 0;
  std::uint32_t device_index = 0;
  std::uint8_t port = 0;
  WcStatus status = WcStatus::success;
  bool retry = false;
  CMWATCH_STORED(MadCompleted, CMWATCH_IN(id, transaction), CMWATCH_IN(value, device_index), CMWATCH_IN(detail, port),
                 CMWATCH_IN(status, status), CMWATCH_IN(extra, retry))
};

// Why the CM event that follows says ETIMEDOUT. Only resp_timeout_err means silence.
struct SendGivenUp {
  WcStatus status = WcStatus::resp_timeout_err;
  CMWATCH_STORED(SendGivenUp, CMWATCH_IN(status, status))
};

// The source has its port, and perhaps not yet its address.
struct ResolveBegan : NoFields {};

struct ResolveReturned {
  int error = 0;
  TextId module{};  // the caller's
  CMWATCH_STORED(ResolveReturned, CMWATCH_IN(status, error), CMWATCH_IN(text, module))
};

// These three have addresses and no number.
struct IwarpConnectBegan : NoFields {};

struct IwarpConnectReturned {
  int error = 0;
  CMWATCH_STORED(IwarpConnectReturned, CMWATCH_IN(status, error))
};

struct IwarpRejected : NoFields {};

// The probe saw in /proc that the thread waits in cm_destroy_id.
struct CmDestroyWaits {
  TextId stack{};
  CMWATCH_STORED(CmDestroyWaits, CMWATCH_IN(text, stack))
};

// After a gap: each thread that waits has just been named.
struct CmDestroysListed : NoFields {};

// Only in recordings of release 0.1.0. The CM's own events say the same.
struct RpcTransport {
  TextId change{};  // connect, disconnect or removal
  int result = 0;
  CMWATCH_STORED(RpcTransport, CMWATCH_IN(text, change), CMWATCH_IN(status, result))
};

struct RemovalHeld {
  Nanos waited = 0;
  TextId holders{};
  CMWATCH_STORED(RemovalHeld, CMWATCH_IN(value, waited), CMWATCH_IN(text, holders))
};

// From logs.

struct LoggedTimeout {
  std::uint64_t object = 0;  // the kernel's hash of the id's address
  std::optional<CmState> prior_state{};
  CMWATCH_STORED(LoggedTimeout, CMWATCH_IN(id, object), CMWATCH_IN(code, prior_state))
};

struct LoggedSuppression {
  std::int64_t lines = 0;
  CMWATCH_STORED(LoggedSuppression, CMWATCH_IN(value, lines))
};

struct LoggedHungTask {
  Nanos blocked = 0;
  TextId module{};
  TextId stack{};
  CMWATCH_STORED(LoggedHungTask, CMWATCH_IN(value, blocked), CMWATCH_IN(workload, module), CMWATCH_IN(text, stack))
};

// No release has stored its number.
struct Unused : NoFields {};

struct LoggedRemoval {
  TextId module{};
  CMWATCH_STORED(LoggedRemoval, CMWATCH_IN(workload, module))
};

// One failure or recovery, however many lines told of it. The header's process is the program or the kernel module.
struct LoggedSign {
  Sign sign = Sign::attempt_unclear;
  Outcome outcome = Outcome::connect_error;  // of an attempt
  Side side = Side::active;
  int status = 0;  // by sign; of a stack, the seconds that it has been blocked, or 0
  std::int64_t count = 1;
  TextId words{};  // see SignWords
  VerbsCall call = VerbsCall::unknown;
  bool is_guess = false;  // only of a saved log: no dialect knows the line, or it may not be about RDMA
  CMWATCH_STORED(LoggedSign, CMWATCH_IN(code, sign), CMWATCH_IN(extra, outcome), CMWATCH_IN(detail, side),
                 CMWATCH_IN(status, status), CMWATCH_IN(value, count), CMWATCH_IN(text, words), CMWATCH_IN(id, call))
};

// The latest kernel messages, for an evidence bundle.
struct LogTail {
  TextId lines{};
  CMWATCH_STORED(LogTail, CMWATCH_IN(text, lines))
};

// From netlink and sysfs.

struct InventoryBegan : NoFields {};

struct IdListed {
  IdState state = IdState::idle;
  bool guessed = false;  // without a QP, the kernel shows pending, established and failed alike
  std::uint32_t qp = 0;
  CMWATCH_STORED(IdListed, CMWATCH_IN(code, state), CMWATCH_IN(detail, guessed), CMWATCH_IN(value, qp))
};

struct InventoryEnded {
  bool exclusive = false;  // it covers only the devices that it listed: other network namespaces hide theirs
  CMWATCH_STORED(InventoryEnded, CMWATCH_IN(detail, exclusive))
};

struct DeviceListed {
  std::uint32_t index = 0;
  bool has_qps = false;  // of programs or storage; not the driver's own, or IPoIB's
  CMWATCH_STORED(DeviceListed, CMWATCH_IN(value, index), CMWATCH_IN(detail, has_qps))
};

struct PortListed {
  std::uint8_t port = 0;
  bool up = false;
  Qp1 qp1 = Qp1::unknown;
  PortRole role = PortRole::link;
  std::uint16_t lid = 0;  // 0: not InfiniBand, or it has none yet
  CMWATCH_STORED(PortListed, CMWATCH_IN(value, port), CMWATCH_IN(code, up), CMWATCH_IN(detail, qp1),
                 CMWATCH_IN(status, role), CMWATCH_IN(extra, lid))
};

struct DeviceSeen {
  bool present = true;
  TextId firmware{};
  bool is_virtual = false;  // a VF or a subfunction
  CMWATCH_STORED(DeviceSeen, CMWATCH_IN(code, present), CMWATCH_IN(text, firmware), CMWATCH_IN(detail, is_virtual))
};

struct CmCounter {
  std::uint8_t port = 0;
  CounterGroup group = CounterGroup::cm_tx_msgs;
  Message message = Message::req;
  std::int64_t total = 0;
  CMWATCH_STORED(CmCounter, CMWATCH_IN(id, port), CMWATCH_IN(detail, group), CMWATCH_IN(code, message),
                 CMWATCH_IN(value, total))
};

// The entries of a port's GID table that are in use, one a line: "3 v2 192.0.2.1".
struct GidsListed {
  std::uint8_t port = 0;
  TextId entries{};
  CMWATCH_STORED(GidsListed, CMWATCH_IN(value, port), CMWATCH_IN(text, entries))
};

// `amount` out of `whole`: packets sent again out of packets; nanoseconds paused, or waited for ACKs in vain, out of
// those since the last sample; or a PCIe link's MT/s on all lanes out of its best. Errors are counted in the
// nanoseconds of `whole`, and a rate is in Mb/s.
struct LinkSampled {
  static constexpr std::int64_t kSaturated = -1;  // the counter of errors is at its maximum

  std::uint8_t port = 0;
  LinkMeasure measure = LinkMeasure::rate;
  std::int64_t amount = 0;
  std::int64_t whole = 0;
  TextId hop{};  // the slowest PCIe link, in words
  CMWATCH_STORED(LinkSampled, CMWATCH_IN(detail, port), CMWATCH_IN(code, measure), CMWATCH_IN(value, amount),
                 CMWATCH_IN(extra, whole), CMWATCH_IN(text, hop))
};

// What the port's history and the configuration say of it.
struct PortKnown {
  std::uint8_t port = 0;
  bool is_needed = false;  // it has carried RDMA, or is expected
  bool is_ignored = false;
  std::int64_t best_rate = 0;
  bool is_accepted = false;  // just now, by an operator
  CMWATCH_STORED(PortKnown, CMWATCH_IN(detail, port), CMWATCH_IN(code, is_needed), CMWATCH_IN(status, is_ignored),
                 CMWATCH_IN(value, best_rate), CMWATCH_IN(extra, is_accepted))
};

// A control call of the header's process. The sizes are in bytes, and -1 where they are unknown.
struct VerbsFailed {
  VerbsCall call = VerbsCall::reg_mr;
  int error = 0;  // errno
  std::int64_t asked = -1;
  std::int64_t locked_limit = -1;
  std::int64_t pinned = -1;
  CMWATCH_STORED(VerbsFailed, CMWATCH_IN(code, call), CMWATCH_IN(status, error), CMWATCH_IN(value, asked),
                 CMWATCH_IN(extra, locked_limit), CMWATCH_IN(id, pinned))
};

// The header's process, which had made QPs or connections.
struct ProcessEnded {
  int status = 0;  // as wait() gives it
  KilledBy by = KilledBy::unknown;
  CMWATCH_STORED(ProcessEnded, CMWATCH_IN(status, status), CMWATCH_IN(code, by))
};

// Of any process on the host, so it stays inside the probe.
struct ProcessSign {
  ProcessNews news = ProcessNews::exiting;
  std::uint32_t thread = 0;
  int status = 0;  // or the signal
  CMWATCH_STORED(ProcessSign, CMWATCH_IN(code, news), CMWATCH_IN(value, thread), CMWATCH_IN(status, status))
};

// Connected QPs, from our kprobes and from netlink. A device is known by its netlink index.

// A call of ib_modify_qp, or the same command through DEVX. The header has the QP's owner and its addresses, without
// ports.
struct QpMoved {
  std::uint32_t device_index = 0;
  std::uint32_t qp = 0;
  std::uint32_t remote = 0;  // 0 unless this is the first news of its connection
  std::optional<QpState> from{};
  std::optional<QpState> to{};
  int error = 0;  // errno
  QpSetup setup{};
  CMWATCH_STORED(QpMoved, CMWATCH_IN(id, device_index), CMWATCH_IN(value, qp), CMWATCH_IN(extra, remote),
                 CMWATCH_IN(detail, from), CMWATCH_IN(code, to), CMWATCH_IN(status, error), CMWATCH_IN(setup, setup))
};

struct QpDestroyed {
  std::uint32_t device_index = 0;
  std::uint32_t qp = 0;
  bool devx = false;
  CMWATCH_STORED(QpDestroyed, CMWATCH_IN(id, device_index), CMWATCH_IN(value, qp), CMWATCH_IN(detail, devx))
};

struct QpErrorsCounted {
  std::uint32_t device_index = 0;
  QpFailure cause = QpFailure::other;
  std::uint32_t count = 0;  // 0: errors that need not have failed a QP
  Nanos window = 0;         // since the counters were last read
  CMWATCH_STORED(QpErrorsCounted, CMWATCH_IN(id, device_index), CMWATCH_IN(code, cause), CMWATCH_IN(value, count),
                 CMWATCH_IN(extra, window))
};

struct QpListed {
  std::uint32_t device_index = 0;
  std::uint32_t qp = 0;
  std::uint32_t remote = 0;
  QpState state = QpState::rts;
  CMWATCH_STORED(QpListed, CMWATCH_IN(id, device_index), CMWATCH_IN(value, qp), CMWATCH_IN(extra, remote),
                 CMWATCH_IN(code, state))
};

struct QpDumpEnded {
  std::uint32_t device_index = 0;
  QpDump listed = QpDump::failed;
  Nanos took = 0;
  CMWATCH_STORED(QpDumpEnded, CMWATCH_IN(id, device_index), CMWATCH_IN(code, listed), CMWATCH_IN(value, took))
};

// What the agent learns by asking one device.
struct QpWatch {
  static constexpr std::uint32_t kListed = 1;  // QPs older than the kprobes
  static constexpr std::uint32_t kRetries = 2;
  static constexpr std::uint32_t kRnrRetries = 4;
  static constexpr std::uint32_t kOtherErrors = 8;
  static constexpr std::uint32_t kNoHiddenQps = 16;
  static constexpr std::uint32_t kMisread = 32;  // netlink contradicts what the kprobes read

  std::uint32_t device_index = 0;
  std::uint32_t sight = 0;
  TextId limit{};  // why it is not more
  CMWATCH_STORED(QpWatch, CMWATCH_IN(id, device_index), CMWATCH_IN(value, sight), CMWATCH_IN(text, limit))
};

// The device has received packets since another counted errors; or a QP to a peer that had failed carries data.
struct TrafficSeen {
  std::uint32_t device_index = 0;
  std::uint32_t qp = 0;  // 0: the device
  CMWATCH_STORED(TrafficSeen, CMWATCH_IN(id, device_index), CMWATCH_IN(value, qp))
};

// About the sources themselves.

struct Coverage {
  Source source = Source::lttng;
  bool up = false;
  std::int64_t abilities = 0;  // see event.h
  TextId why_down{};
  CMWATCH_STORED(Coverage, CMWATCH_IN(code, source), CMWATCH_IN(status, up), CMWATCH_IN(value, abilities),
                 CMWATCH_IN(text, why_down))
};

struct Loss {
  Source source = Source::lttng;
  std::int64_t events = 0;  // 0: a gap of unknown size
  TextId why{};
  CMWATCH_STORED(Loss, CMWATCH_IN(code, source), CMWATCH_IN(value, events), CMWATCH_IN(text, why))
};

// Which boot the events are from.
struct Booted {
  TextId boot_id{};
  Nanos uptime = 0;
  CMWATCH_STORED(Booted, CMWATCH_IN(text, boot_id), CMWATCH_IN(value, uptime))
};

struct ProcessExited : NoFields {};

// Nothing older will follow from this origin.
struct Tick : NoFields {};

// Stands for a stored record that held a value out of range.
struct Malformed : NoFields {};

}  // namespace cmwatch
