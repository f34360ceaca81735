#include <algorithm>

#include "probes/common/clock.h"
#include "probes/engine/core.h"
#include "probes/engine/link.h"
#include "probes/engine/system.h"
#include "probes/events/status.h"

namespace cmwatch::engine {
namespace {

constexpr Nanos kResolveTimeout = 5 * kSecond;
constexpr int kCmRetriesOption = 4;  // proposed for Linux, never merged
constexpr int kCmResponseTimeout = 20;
constexpr std::uint8_t kMaxTransportRetries = 7;

// The kernel's rounding of an InfiniBand time code.
Nanos from_time_code(int code) { return kMillisecond << std::clamp(code - 8, 0, 23); }

Nanos retransmission_interval(const rdma_cm_id& id) {
  const Nanos lifetime = id.route.num_paths > 0 ? from_time_code(id.route.path_rec->packet_life_time) : 0;
  return 2 * lifetime + from_time_code(kCmResponseTimeout);
}

std::string private_data_of(const rdma_cm_event& event) {
  const rdma_conn_param& peer = event.param.conn;
  if (peer.private_data == nullptr) return {};
  return {static_cast<const char*>(peer.private_data), peer.private_data_len};
}

Failure failure_of(Outcome outcome) {
  switch (outcome) {
    case Outcome::addr_error:
      return Failure::address;
    case Outcome::route_error:
      return Failure::route;
    case Outcome::rejected:
      return Failure::rejected;
    case Outcome::unreachable:
      return Failure::unreachable;
    case Outcome::abandoned:
      return Failure::timed_out;
    default:
      return Failure::local;
  }
}

}  // namespace

void Link::connect(const std::optional<sockaddr_storage>& source, std::vector<sockaddr_storage> addresses,
                   const Settings& settings, const Budget& budget) {
  const std::lock_guard lock(mutex_);
  source_ = source;
  addresses_ = std::move(addresses);
  settings_ = settings;
  budget_ = budget;
  if (budget.timeout) give_up_at_ = monotonic_now() + std::min(budget.timeout->count(), kLatestTime);
  resolve_address();
}

// The kernel's timer ends this step and ours does not, so that both see the same outcome.
void Link::resolve_address() {
  state_ = State::resolving;
  set_deadline(0);
  create_id();
  const Nanos left = give_up_at_ == 0 ? kResolveTimeout : give_up_at_ - monotonic_now();
  const auto timeout_ms = static_cast<int>(std::clamp(left, kMillisecond, kResolveTimeout) / kMillisecond);
  sockaddr* destination = as_sockaddr(addresses_.front());
  sockaddr* source = source_ ? as_sockaddr(*source_) : nullptr;
  trace_.resolving_address(destination);
  const int error = timed(Call::resolve_addr, [&] { return rdma_resolve_addr(id_, source, destination, timeout_ms); });
  if (error != 0) attempt_failed(Outcome::addr_error, -error);
}

void Link::resolve_route() {
  device_ = core_->devices().open(id_->verbs);
  set_deadline(give_up_at_);
  trace_.resolving_route();
  const int error = timed(Call::resolve_route, [&] { return rdma_resolve_route(id_, kResolveTimeout / kMillisecond); });
  if (error != 0) attempt_failed(Outcome::route_error, -error);
}

void Link::apply_retry_budget() {
  if (budget_.cm_retries.value_or(kMaxCmRetries) == kMaxCmRetries) return;  // the kernel's own number
  auto retries = static_cast<std::uint8_t>(*budget_.cm_retries);
  if (budget_.try_kernel_option) {
    if (rdma_set_option(id_, RDMA_OPTION_ID, kCmRetriesOption, &retries, sizeof retries) == 0) return;
    if (errno != ENOSYS) throw_errno("the kernel refused the CM retries option");
  }
  // Just short of the retransmission that would be one too many.
  const Nanos spent_at = monotonic_now() + (retries + 1) * retransmission_interval(*id_) - 100 * kMillisecond;
  give_up_at_ = give_up_at_ == 0 ? spent_at : std::min(give_up_at_, spent_at);
  set_deadline(give_up_at_);
}

void Link::create_queue_pair() {
  const runtime::CallTimer timer(Call::create_qp);
  try {
    if (!device_) device_ = core_->devices().open(id_->verbs);
    const InlineSizes sizes{settings_.inline_send, settings_.inline_receive};
    // A device may hand out the number that it has just got back, which the peer would refuse again.
    std::vector<std::shared_ptr<QueuePair>> made;
    do {
      made.push_back(std::make_shared<QueuePair>(device_, serial_, sizes, settings_.queue_depth));
    } while (std::ranges::count(stale_qp_numbers_, made.back()->native()->qp_num) > 0);
    queue_pair_ = made.back();
  } catch (const std::system_error& error) {
    trace_.emit(timer.stop(error.code().value()));
    throw;
  }
  trace_.emit(timer.stop(0));
  queue_pair_->prepare(id_);
}

std::string Link::outgoing_private_data() const {
  if (!settings_.negotiate_inline) return settings_.private_data;
  return encode_inline_sizes({settings_.inline_send, settings_.inline_receive}) + settings_.private_data;
}

rdma_conn_param Link::parameters(const std::string& private_data) const {
  rdma_conn_param result{};
  result.private_data = private_data.data();
  result.private_data_len = static_cast<std::uint8_t>(private_data.size());
  result.retry_count = result.rnr_retry_count = kMaxTransportRetries;
  result.qp_num = queue_pair_->native()->qp_num;
  return result;
}

void Link::send_request() {
  create_queue_pair();
  apply_retry_budget();
  const std::string private_data = outgoing_private_data();
  rdma_conn_param request = parameters(private_data);
  state_ = State::handshake;
  trace_.connecting();
  const int error = timed(Call::connect, [&] { return rdma_connect(id_, &request); });
  if (error != 0) attempt_failed(Outcome::connect_error, -error);
}

void Link::confirm_reply() {
  queue_pair_->activate(id_);
  if (const int error = timed(Call::establish, [&] { return rdma_establish(id_); })) {
    throw_errno("cannot confirm the connection", error);
  }
  trace_.end_attempt(Outcome::established, 0);
  become_established();
}

void Link::agree_inline_sizes() {
  agreed_ = {settings_.inline_send, settings_.inline_receive};
  if (!settings_.negotiate_inline) return;
  agreed_ = negotiate(agreed_, take_inline_sizes(peer_private_data_));
  trace_.emit(runtime::record_of(cmwatch::InlineSizes{agreed_.send, agreed_.receive}));
}

void Link::become_established() {
  state_ = State::established;
  set_deadline(0);
  agree_inline_sizes();
  deliver({.type = EventType::established});
  collect_completions();  // a first message can overtake the handshake's last
}

std::shared_ptr<Link> Link::adopt(const std::shared_ptr<Core>& core, const rdma_cm_event& request) {
  auto link = std::make_shared<Link>(core);
  link->id_ = request.id;
  link->id_->context = as_context(link->serial_);
  link->state_ = State::requested;
  link->side_ = Side::passive;
  link->peer_private_data_ = private_data_of(request);
  link->trace_.requested(request.id);
  try {
    link->device_ = core->devices().open(request.id->verbs);
  } catch (const std::system_error&) {  // accept() tries again, and reports it
  }
  core->add(link);
  return link;
}

void Link::accept(const Settings& settings) {
  const std::lock_guard lock(mutex_);
  if (state_ == State::closed) return;
  if (state_ != State::requested) throw std::invalid_argument("only an unanswered request can be accepted");
  settings_ = settings;
  try {
    create_queue_pair();
    queue_pair_->activate(id_);
    const std::string private_data = outgoing_private_data();
    rdma_conn_param reply = parameters(private_data);
    if (const int error = timed(Call::accept, [&] { return rdma_accept(id_, &reply); })) {
      throw_errno("cannot accept", error == EINVAL ? ECONNABORTED : error);
    }
    state_ = State::handshake;
    trace_.accepted();
  } catch (const std::system_error& error) {
    failed_locally(error);
  }
}

void Link::reject(std::string_view private_data) {
  const std::lock_guard lock(mutex_);
  if (state_ == State::closed) return;
  if (state_ != State::requested) throw std::invalid_argument("only an unanswered request can be rejected");
  refuse(private_data);
  finish();
}

void Link::refuse(std::string_view private_data) {
  timed(Call::reject,
        [&] { return rdma_reject(id_, private_data.data(), static_cast<std::uint8_t>(private_data.size())); });
  trace_.end_attempt(Outcome::rejected, number(RejectReason::consumer_defined));
}

void Link::on_cm_event(const rdma_cm_event& event) {
  const std::lock_guard lock(mutex_);
  if (event.id != id_) return;  // closed, or an earlier attempt's
  trace_.on_event(id_, event.event, event.status);
  try {
    advance(event);
  } catch (const std::system_error& error) {
    failed_locally(error);
  }
}

void Link::advance(const rdma_cm_event& event) {
  switch (event.event) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
      return resolve_route();
    case RDMA_CM_EVENT_ROUTE_RESOLVED:
      return send_request();
    case RDMA_CM_EVENT_CONNECT_RESPONSE:
      peer_private_data_ = private_data_of(event);
      return confirm_reply();
    case RDMA_CM_EVENT_ESTABLISHED:
      if (state_ != State::handshake) return;
      if (side_ == Side::active) peer_private_data_ = private_data_of(event);  // iWARP has no CONNECT_RESPONSE
      return become_established();
    case RDMA_CM_EVENT_DISCONNECTED:
      return peer_disconnected(event.status);
    case RDMA_CM_EVENT_DEVICE_REMOVAL:
      return device_removed();
    default:
      break;
  }
  const auto type = to_enum<CmEvent>(event.event);
  const auto outcome = type ? outcome_of(*type) : std::nullopt;
  if (!outcome) return;
  if (!connected()) {
    attempt_failed(*outcome, event.status, *outcome == Outcome::rejected ? private_data_of(event) : "");
  } else if (*outcome == Outcome::rejected) {
    finish({.type = EventType::disconnected,
            .failure = Failure::rejected,
            .status = event.status,
            .reason = "the peer gave up as the handshake ended"});
  } else {
    break_off({.failure = Failure::unreachable,
               .status = event.status,
               .reason = "the peer's link-layer address changed",
               .next_check = "check for a failover or a duplicate address (`ip neigh`)"});
  }
}

void Link::attempt_failed(Outcome outcome, int status, std::string peer_data) {
  trace_.end_attempt(outcome, status);
  const bool time_left = side_ == Side::active && (give_up_at_ == 0 || monotonic_now() < give_up_at_);
  const bool other_address = outcome == Outcome::addr_error && addresses_.size() > 1;
  const bool stale = outcome == Outcome::rejected && reject_reason(status) == RejectReason::stale_conn &&
                     std::ssize(stale_qp_numbers_) < budget_.cm_retries.value_or(kMaxCmRetries);
  if (time_left && (other_address || stale)) {
    if (other_address) addresses_.erase(addresses_.begin());
    if (stale) stale_qp_numbers_.push_back(queue_pair_->native()->qp_num);
    release_id();
    return resolve_address();
  }
  auto [reason, next_check] = explain(outcome, side_, status);
  finish({.type = EventType::failed,
          .failure = failure_of(outcome),
          .status = status,
          .reason = std::move(reason),
          .next_check = std::string(next_check),
          .data = std::move(peer_data)});
}

void Link::failed_locally(const std::system_error& error) {
  const int code = error.code().value();
  // The kernel keeps a peer's reject from an id that has not accepted yet. Its calls just fail.
  if (code == ECONNABORTED && side_ == Side::passive) {
    return attempt_failed(Outcome::rejected, number(RejectReason::timeout));
  }
  if (state_ == State::requested) refuse({});
  if (state_ == State::handshake) trace_.end_attempt(Outcome::connect_error, -code);
  finish({.type = connected() ? EventType::disconnected : EventType::failed,
          .failure = Failure::local,
          .status = -code,
          .reason = error.what(),
          .next_check = std::string(explain(Outcome::connect_error, side_, -code).next_check)});
}

}  // namespace cmwatch::engine
