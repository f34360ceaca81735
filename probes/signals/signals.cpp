#include "probes/events/address.h"
#include "probes/signals/kprobe_arguments.h"
#include "probes/signals/signal.h"

namespace cmwatch::signals {
namespace {

using Read = void (*)(const Fields&, Hit&);

// Every destroy that hangs keeps one of these slots. This is the kernel's maximum.
constexpr const char* kLongLivedReturn = "r4096";

template <typename Type>
void plain(const Fields& /*fields*/, Hit& hit) {
  hit.event.payload = Type{};
}

void read_addresses(const Fields& fields, Event& event) {
  event.id = fields.uint32({"cm_id", "cm.id="});
  event.source = fields.address({"srcaddr", " src="});
  event.destination = fields.address({"dstaddr", " dst="});
}

void read_id(const Fields& fields, Event& event) {
  read_addresses(fields, event);
  fields.number({"tos"});  // shows that a line of text has its addresses whole
}

template <typename Type>
void about_id(const Fields& fields, Hit& hit) {
  read_id(fields, hit.event);
  hit.event.payload = Type{};
}

template <typename Type>
void about_device(const Fields& fields, Hit& hit) {
  hit.event.device = fields.text({"name"});
  hit.event.payload = Type{};
}

void attached(const Fields& fields, Hit& hit) {
  read_addresses(fields, hit.event);
  hit.event.device = fields.text({"devname", " device="});
  hit.event.payload = IdAttached{};
}

// "... tos=0 REJECTED (8/28)"
void event_raised(const Fields& fields, Hit& hit) {
  read_id(fields, hit.event);
  const auto type = fields.enumerator<CmEvent>({"event", " tos=", "("});
  hit.event.payload = CmEventRaised{type.value_or(CmEvent{}), fields.int32({"status", " tos=", "/"})};
  hit.wanted = type.has_value();
}

// "... tos=0 CONNECT_REQUEST consumer returns -12"
void event_handled(const Fields& fields, Hit& hit) {
  read_id(fields, hit.event);
  const auto type = fields.enumerator<CmEvent>({"event", " tos=", " "});
  hit.event.payload = CmEventHandled{type.value_or(CmEvent{}), fields.int32({"result", " returns "})};
  hit.wanted = type.has_value();
}

template <Message kMessage>
void sent(const Fields& fields, Hit& hit) {
  read_id(fields, hit.event);
  const bool has_qp = kMessage == Message::req || kMessage == Message::rep;
  hit.event.payload = MessageSent{kMessage, has_qp ? fields.uint32({.name = "qp_num", .optional = true}) : 0};
}

void qp_created(const Fields& fields, Hit& hit) {
  read_id(fields, hit.event);
  hit.event.payload = KernelQpCreated{fields.int32({"rc"})};
}

void reject_sent(const Fields& fields, Hit& hit) {
  hit.event.payload = RejectSent{static_cast<int>(fields.number({"reason"}, kNames<RejectReason>)),
                                 fields.enumerator<CmState>({"state"}).value_or(CmState::idle)};
}

template <Refusal kStep>
void refusal(const Fields& /*fields*/, Hit& hit) {
  hit.event.payload = RefusalStep{kStep};
}

// The tracepoint that follows is the same for a reply that accepts. Saved text may have been taken without our filter.
void sidr_replied(const Fields& fields, Hit& hit) {
  constexpr int kSidrReject = 2;
  hit.event.payload = RefusalStep{Refusal::sidr_reject};
  hit.wanted = fields.int32({.name = "status", .optional = true}) == kSidrReject;
}

// "192.0.2.1:666 -> 192.0.2.2:20049 neg send/recv=4096/4096, ..."
void inline_sizes(const Fields& fields, Hit& hit) {
  hit.event.source = fields.address({"srcaddr", "^"});
  hit.event.destination = fields.address({"dstaddr", "-> "});
  hit.event.payload = InlineSizes{fields.number({"inline_send", "neg send/recv="}),
                                  fields.number({"inline_recv", "neg send/recv=", "/"})};
}

// "addr=192.0.2.2:666 dev=mlx5_0 event=QP access error (3)"
void server_qp_failed(const Fields& fields, Hit& hit) {
  hit.event.device = fields.text({"device", " dev="});
  hit.event.destination = fields.text({"addr"});
  const auto type = fields.enumerator<AsyncEvent>({"event", " event=", "("});
  hit.event.payload = QpEvent{type.value_or(AsyncEvent{})};
  hit.wanted = type.has_value();
}

void destroy_timed_out(const Fields& fields, Hit& hit) {
  const auto state = fields.enumerator<CmState>({.name = "state", .position = 1, .optional = true});
  hit.event.payload = CmDestroyTimedOut{fields.uint64({.name = "object", .position = 0, .optional = true}), state};
}

void user_qp_event(const Fields& fields, Hit& hit) {
  hit.device_address = fields.uint64({.name = "object", .optional = true});
  const auto type = fields.enumerator<AsyncEvent>({.name = "event", .optional = true});
  const auto head = read_qp_head(fields);
  hit.event.payload =
      QpEvent{type.value_or(AsyncEvent{}), head ? head->number : fields.uint32({.name = "qp", .optional = true})};
  hit.wanted = type.has_value();
}

// "(nvme_rdma_cm_handler+0x1c4/0x8a0 [nvme_rdma] <- rdma_create_qp)". A record has only the address.
std::string calling_module(const Fields& fields, Hit& hit) {
  hit.caller_address = fields.uint64({.name = "__probe_ret_ip", .optional = true});
  const std::string module = fields.text({.name = "module", .marker = " [", .optional = true});
  return module.substr(0, module.find(']'));
}

void qp_owner(const Fields& fields, Hit& hit) { hit.event.payload = KernelQpOwner{calling_module(fields, hit)}; }

void resolve_returned(const Fields& fields, Hit& hit) {
  hit.event.payload = ResolveReturned{fields.int32({.name = "error", .optional = true}), calling_module(fields, hit)};
}

template <typename Type>
void about_pair(const Fields& fields, Hit& hit) {
  hit.event.source = read_address(fields, "source");
  hit.event.destination = read_address(fields, "destination");
  hit.event.payload = Type{};
  hit.wanted = !hit.event.destination.empty() && !hit.event.source.empty() && hit.event.source.port() != 0;
}

void iwarp_connect_returned(const Fields& fields, Hit& hit) {
  hit.event.payload = IwarpConnectReturned{fields.int32({.name = "error", .optional = true})};
}

void port_changed(const Fields& fields, Hit& hit) {
  hit.device_address = fields.uint64({.name = "object", .optional = true});
  const auto type = fields.enumerator<AsyncEvent>({.name = "event", .optional = true});
  const bool fatal = type == AsyncEvent::device_fatal;
  hit.event.payload =
      PortEvent{type.value_or(AsyncEvent{}), fatal ? 0 : fields.uint32({.name = "port", .optional = true})};
  hit.wanted =
      fatal || type == AsyncEvent::port_err || type == AsyncEvent::port_active || type == AsyncEvent::gid_change;
}

// "state=REQ_SENT completion status=RESP_TIMEOUT_ERR"
void given_up(const Fields& fields, Hit& hit) {
  hit.event.payload =
      SendGivenUp{fields.enumerator<WcStatus>({"wc_status", " status="}).value_or(WcStatus::general_err)};
}

// "0:1 QP1 ... wrtid 0x295cee18a; 14/15 retries(0); ... class 0x7 ... attr_id 0x10 ..."
constexpr int kCmClass = 7;
constexpr int kSubnetAdministratorClass = 3;
constexpr const char* kOurClasses = "mgmt_class == 7 || mgmt_class == 3";

template <typename Mad>
Mad read_mad(const Fields& fields, Hit& hit, int& mad_class) {
  mad_class = fields.int32({"mgmt_class", " class "});
  hit.wanted = mad_class == kCmClass || mad_class == kSubnetAdministratorClass;
  return {.transaction = fields.uint64({"wrtid", " wrtid "}),
          .device_index = fields.uint32({"dev_index", "^"}),
          .port = static_cast<std::uint8_t>(fields.number({"port_num", "^", ":"})),
          .retry = fields.number({"retries_left", " wrtid ", " "}) < fields.number({"max_retries", " wrtid ", "/"})};
}

void mad_posted(const Fields& fields, Hit& hit) {
  constexpr int kFirstCmAttribute = 0x10;
  int mad_class = 0;
  auto post = read_mad<MadPosted>(fields, hit, mad_class);
  const int attribute = fields.int32({"attr_id", " attr_id "});  // big-endian in a record
  if (mad_class == kCmClass)
    post.message = to_enum<Message>((attribute > 0xff ? attribute >> 8 : attribute) - kFirstCmAttribute);
  hit.event.payload = post;
}

void mad_completed(const Fields& fields, Hit& hit) {
  int mad_class = 0;
  auto done = read_mad<MadCompleted>(fields, hit, mad_class);
  done.status = fields.enumerator<WcStatus>({"wc_status", " WC Status "}).value_or(WcStatus::general_err);
  hit.event.payload = done;
}

// struct iw_cm_id: three pointers, then the two addresses.
std::string iwarp_addresses() {
  constexpr std::size_t kLocal = 3 * sizeof(void*);
  return fetch_address("source", kLocal, argument(1)) +
         fetch_address("destination", kLocal + sizeof(sockaddr_storage), argument(1));
}

// struct ib_event: the device, the QP or the port, then the event's number.
std::string event_element() { return at(sizeof(void*), argument(1)); }
std::string event_type() { return "event=" + at(2 * sizeof(void*), argument(1)) + ":u32"; }
std::string ib_event_fields() { return "object=" + at(0, argument(1)) + " " + event_type(); }

enum Needs : std::uint8_t { kEssential = 1, kNamesThread = 2 };

Signal cma(const char* name, Read read, unsigned needs = 0, const char* filter = "") {
  return {.module = "rdma_cm",
          .system = "rdma_cma",
          .name = name,
          .read = read,
          .essential = (needs & kEssential) != 0,
          .names_thread = (needs & kNamesThread) != 0,
          .filter = filter};
}
Signal icm(const char* name, Read read, const char* filter = "") {
  return {.module = "ib_cm", .system = "ib_cma", .name = name, .read = read, .filter = filter};
}
// Filling in `pkey`, as Linux 5.10 does, can sleep in atomic context on mlx5.
Signal mad(const char* name, Read read, std::int64_t ability) {
  return {.module = "ib_core",
          .system = "ib_mad",
          .name = name,
          .read = read,
          .ability = ability,
          .filter = kOurClasses,
          .unsafe_field = "pkey"};
}
Signal rpc(const char* name, Read read) {
  return {.module = "rpcrdma", .system = "rpcrdma", .name = name, .read = read, .optional = true};
}

}  // namespace

std::span<const Signal> tracepoints() {
  static const std::vector<Signal> signals{
      cma("cm_id_attach", attached, kNamesThread),
      // ROUTE_RESOLVED and TIMEWAIT_EXIT say nothing.
      cma("cm_event_handler", event_raised, kEssential, "event != 2 && event != 15"),
      cma("cm_event_done", event_handled, kEssential, "event == 4 && result != 0"),  // a request that is turned away
      cma("cm_send_req", sent<Message::req>, kEssential | kNamesThread),
      cma("cm_send_rep", sent<Message::rep>, kEssential | kNamesThread),
      cma("cm_send_rtu", sent<Message::rtu>, kEssential),
      cma("cm_send_rej", sent<Message::rej>, kEssential | kNamesThread),
      cma("cm_send_sidr_req", sent<Message::sidr_req>, kNamesThread),
      cma("cm_send_sidr_rep", sent<Message::sidr_rep>, kNamesThread),
      cma("cm_qp_create", qp_created),
      cma("cm_disconnect", about_id<DisconnectCalled>),
      cma("cm_id_destroy", about_id<IdDestroyed>, kEssential | kNamesThread),
      cma("cm_add_one", about_device<DeviceAdded>),
      cma("cm_remove_one", about_device<DeviceRemoved>, kNamesThread),
      icm("icm_send_rej", reject_sent),
      icm("icm_issue_rej", refusal<Refusal::reject_issued>),
      icm("icm_no_listener_err", refusal<Refusal::no_listener>),
      icm("icm_staleconn_err", refusal<Refusal::stale_reply>),
      // Only the one that a worker sends for a stale request matters. It is skipped unless the old id is established.
      icm("icm_send_dreq", refusal<Refusal::dreq_sent>, R"(comm ~ "kworker*")"),
      icm("icm_dreq_skipped", refusal<Refusal::dreq_sent>, R"(comm ~ "kworker*")"),
      icm("icm_mad_send_err", given_up),
      // Completions first: posts without them would look like a stall.
      mad("ib_mad_send_done_handler", mad_completed, ability::kSendCompletions),
      mad("ib_mad_ib_send_mad", mad_posted, ability::kSendPosts),
      mad("ib_mad_send_done_resend", mad_posted, ability::kSendPosts),
      rpc("xprtrdma_inline_thresh", inline_sizes),
      rpc("svcrdma_qp_error", server_qp_failed),
  };
  return signals;
}

std::span<const Signal> kprobes() {
  static const std::vector<Signal> signals{
      {.module = "ib_cm",
       .name = "cmwatch_destroy_return",
       .read = plain<CmDestroyReturned>,
       .ability = ability::kDestroyReturn,
       .probe_type = kLongLivedReturn,
       .function = "cm_destroy_id"},
      {.module = "ib_cm",
       .name = "cmwatch_destroy_timeout",
       .read = destroy_timed_out,
       .optional = true,
       .names_thread = true,
       .ability = ability::kTimeouts,
       .filter = "state != 1",  // a listener's period can be zero, and its calls would flood the buffer
       .function = "cm_destroy_id_wait_timeout",
       .arguments = {"object=" + argument(1) + " state=" + argument(2) + ":s32"}},
      {.module = "ib_cm",
       .name = "cmwatch_destroy_enter",
       .read = plain<CmDestroyEntered>,
       .names_thread = true,
       .ability = ability::kDestroyEntry,
       .function = "cm_destroy_id"},
      {.module = "rdma_cm",
       .name = "cmwatch_sidr_reject",
       .read = sidr_replied,
       .optional = true,
       .filter = "status == 2",
       .function = "cma_send_sidr_rep",
       .arguments = {"status=" + argument(2) + ":s32"}},
      {.module = "ib_uverbs",
       .name = "cmwatch_qp_event",
       .read = user_qp_event,
       .ability = ability::kQpEvents,
       .function = "ib_uverbs_qp_event_handler",
       .arguments = {ib_event_fields() + " qp=+{ib_qp.qp_num}(" + event_element() + "):u32",
                     event_type() + " " + fetch_qp_head(event_element())}},
      {.module = "rdma_cm",
       .name = "cmwatch_qp_owner",
       .read = qp_owner,
       .probe_type = "r256",
       .function = "rdma_create_qp"},
      {.module = "ib_core",
       .name = "cmwatch_port",
       .read = port_changed,
       .ability = ability::kPortEvents,
       .function = "ib_dispatch_event_clients",
       .arguments = {ib_event_fields() + " port=" + event_element() + ":u8"}},
      {.module = "ib_core",
       .name = "cmwatch_device_moving",
       .read = plain<DeviceMoving>,
       .function = "rdma_dev_change_netns"},
      {.module = "rdma_cm",
       .name = "cmwatch_resolve_return",
       .read = resolve_returned,
       .names_thread = true,
       .probe_type = "r256",
       .function = "rdma_resolve_addr",
       .arguments = {"error=$retval:s32"}},
      // Unlike rdma_resolve_addr's entry, it has the source port, which the error's event has too.
      {.module = "ib_core",
       .name = "cmwatch_resolve",
       .read = about_pair<ResolveBegan>,
       .names_thread = true,
       .filter = "for_qp == 0",
       .function = "rdma_resolve_ip",
       .arguments = {"for_qp=" + argument(6) + ":u8" + fetch_address("source", 0, argument(1)) +
                     fetch_address("destination", 0, argument(2))}},
      {.module = "iw_cm",
       .name = "cmwatch_iw_connect_return",
       .read = iwarp_connect_returned,
       .probe_type = kLongLivedReturn,
       .function = "iw_cm_connect",
       .arguments = {"error=$retval:s32"}},
      {.module = "iw_cm",
       .name = "cmwatch_iw_connect",
       .read = about_pair<IwarpConnectBegan>,
       .names_thread = true,
       .function = "iw_cm_connect",
       .arguments = {iwarp_addresses()}},
      {.module = "iw_cm",
       .name = "cmwatch_iw_reject",
       .read = about_pair<IwarpRejected>,
       .function = "iw_cm_reject",
       .arguments = {iwarp_addresses()}},
  };
  return signals;
}

std::span<const Signal> module_changes() {
  static const std::vector<Signal> signals{{.system = "module", .name = "module_load"},
                                           {.system = "module", .name = "module_free"}};
  return signals;
}

const Signal& device_lookup() {
  static const Signal signal{
      .module = "ib_core",
      .name = "cmwatch_device_lookup",
      .read = [](const Fields& fields, Hit& hit) { hit.device_address = fields.uint64({"object"}); },
      .function = "rdma_get_gid_attr",
      .arguments = {"object=" + argument(1)}};
  return signal;
}

const Signal& kprobe_self_test() {
  static const Signal signal{.module = "ib_core",
                             .name = "cmwatch_self_test",
                             .read = [](const Fields& /*fields*/, Hit& hit) { hit.wanted = false; },
                             .optional = true,
                             .filter = "common_pid < 0",
                             .function = "version_proc_show"};
  return signal;
}

}  // namespace cmwatch::signals
