#include "probes/events/status.h"

#include <cerrno>
#include <climits>
#include <cstdlib>
#include <cstring>

namespace cmwatch {
namespace {

Explanation explain_reject(Side side, int status) {
  if (status == -ECONNRESET) {  // iWARP
    return {describe_errno(status) + ": the peer reset the connection; perhaps nobody listens on that port",
            "check that the server listens there, and read its log"};
  }
  if (status == -ECONNREFUSED && side == Side::active) {
    return {describe_errno(status) + ": nobody listens on that port, or the application refused",
            "check that the server listens there, and read its log"};
  }
  const RejectReason reason = reject_reason(status);
  const std::string code =
      status < 0 ? describe_errno(status) : std::string(name(reason)) + " (" + std::to_string(status) + ")";
  switch (reason) {
    case RejectReason::invalid_service_id:
      return {
          code + ": nobody listens on that port",
          "check that the server is running and listens on that port and device (`rdma resource show cm_id` there)"};
    case RejectReason::consumer_defined:
      if (side == Side::passive) {
        return {code + ": the application refused the connection",
                "read this server's log; a few are normal when two peers dial each other at once"};
      }
      return {code + ": the application refused the connection",
              "read the server's log: it refused, failed to accept, exited, or listens on another address"};
    case RejectReason::timeout:
      return {code + ": the peer gave up waiting", "check why this end answered late, and the peer's connect deadline"};
    case RejectReason::stale_conn:
      return {code + ": the peer still had a connection with this QP number",
              "retry: the peer drops the old connection; expect this after a restart"};
    case RejectReason::invalid_gid:
      return {code + ": the server found no path back", "compare GID tables, RoCE versions and routes on both ends"};
    case RejectReason::invalid_mtu:
      return {code + ": the path MTU is not supported", "compare active_mtu on both ends (`ibv_devinfo`)"};
    case RejectReason::no_qp:
    case RejectReason::no_resources:
    case RejectReason::insufficient_resp_resources:
      return {code + ": the peer ran out of resources", "check QP and locked-memory limits on the peer"};
    default:
      return {code, "read the peer's kernel and application logs"};
  }
}

Explanation explain_unreachable(int status) {
  if (status == 1) return {"SIDR status 1: nobody listens on that UD port", "check that the server is running"};
  if (status > 0) return {"SIDR status " + std::to_string(status) + ": the server refused", "read the server's log"};
  return {describe_errno(status) + ": the peer never answered",
          "check that the peer is up, that UDP 4791 passes (RoCE), and that its listen backlog is not full"};
}

Explanation explain_address(int status) {
  if (status == -ETIMEDOUT) {
    return {describe_errno(status) + ": no answer to ARP or neighbour discovery",
            "check the address, and that the peer's link is up (`ip neigh`)"};
  }
  if (status == -ECANCELED) {
    return {"destroyed while its address was being resolved",
            "see whether the caller was killed or gave up, and whether that neighbour answers (`ip neigh`)"};
  }
  if (status == 0) {
    return {"not resolved: the call failed, or the id was destroyed before the neighbour answered",
            "read the caller's log; check `ip route get` against `rdma link`, and `ip neigh`"};
  }
  if (!means_no_route(status)) return {describe_errno(status), "read the caller's log, and check `ip neigh`"};
  return {describe_errno(status) + ": no RDMA device leads there",
          "check that `ip route get` names an interface listed by `rdma link`"};
}

}  // namespace

Explanation explain(Outcome outcome, Side side, int status) {
  switch (outcome) {
    case Outcome::established:
      return {"established", ""};
    case Outcome::rejected:
      return explain_reject(side, status);
    case Outcome::unreachable:
      return explain_unreachable(status);
    case Outcome::addr_error:
      return explain_address(status);
    case Outcome::route_error:
      if (status == -ENODEV)
        return {describe_errno(status) + ": RoCE has no route there",
                "use the device's own address, not a loopback one"};
      return {describe_errno(status) + ": no path record", "check the subnet manager and partition keys (`sminfo`)"};
    case Outcome::connect_error:
      return {status == -1 ? "the local QP could not change state" : describe_errno(status),
              "check the local device, QP and locked-memory limits, and the kernel log"};
    case Outcome::abandoned:
      break;
  }
  if (status == -ENODEV) return {"its device was removed", "check who removed the device"};
  if (status == -ECONNRESET) {
    return {"the client disconnected before the handshake was complete",
            "nothing, if it is rare: the client's RTU was lost"};
  }
  if (status == -ECONNABORTED) {
    return {"the peer did answer, and the client on this host destroyed the id without finishing",
            "read the client's log on this host: its QP may have failed to change state, or it was killed"};
  }
  if (side == Side::passive) {
    return {"the server destroyed the request before it was established", "check whether the server exited"};
  }
  return {status == -ETIMEDOUT ? "no answer within the retry budget" : "destroyed before the peer answered",
          "check that the peer is up and accepting, and whether the process was killed"};
}

std::string describe_errno(int error) {
  const int code = error == INT_MIN ? 0 : std::abs(error);
  const char* label = code == 0 ? nullptr : strerrorname_np(code);
  if (label == nullptr) return "status " + std::to_string(error);
  return std::string(label) + " (" + strerrordesc_np(code) + ")";
}

bool means_no_route(int status) {
  return status == -ENODEV || status == -ENETUNREACH || status == -EHOSTUNREACH || status == -EADDRNOTAVAIL ||
         status == -ENETDOWN || status == -ENXIO;
}

RejectReason reject_reason(int status) {
  if (status == -ECONNREFUSED) return RejectReason::consumer_defined;  // iWARP
  return to_enum<RejectReason>(status).value_or(RejectReason::unknown);
}

// Each outcome that the CM gives has the name of its event.
std::optional<Outcome> outcome_of(CmEvent event) { return from_name<Outcome>(name(event)); }

bool is_qp_event(AsyncEvent event) {
  return (event >= AsyncEvent::qp_fatal && event <= AsyncEvent::path_mig_err) ||
         event == AsyncEvent::qp_last_wqe_reached;
}

bool is_fatal(AsyncEvent event) {
  return event == AsyncEvent::qp_fatal || event == AsyncEvent::qp_req_err || event == AsyncEvent::qp_access_err ||
         event == AsyncEvent::path_mig_err;
}

}  // namespace cmwatch
