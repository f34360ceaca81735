#include "probes/dialects/words.h"

#include <algorithm>
#include <cerrno>
#include <cstring>

namespace cmwatch::dialect {
namespace {

template <typename Value>
struct Wording {
  std::string_view words;  // in lower case
  Value value;
};

// The kernel's, and libibverbs' where they differ.
constexpr Wording<int> kCompletions[] = {{"local length error", 1},
                                         {"local qp operation error", 2},
                                         {"local protection error", 4},
                                         {"wr flushed", 5},
                                         {"work request flushed", 5},
                                         {"memory bind operation error", 6},
                                         {"memory management operation error", 6},
                                         {"bad response error", 7},
                                         {"local access error", 8},
                                         {"remote invalid request error", 9},
                                         {"invalid request error", 9},
                                         {"remote access error", 10},
                                         {"remote operation error", 11},
                                         {"transport retry counter exceeded", 12},
                                         {"transport retry count exceeded", 12},
                                         {"rnr retry counter exceeded", 13},
                                         {"rnr retry count exceeded", 13},
                                         {"receive-no-ready retry count exceeded", 13},
                                         {"operation aborted", 16},
                                         {"aborted error", 16},
                                         {"response timeout error", 20},
                                         {"general error", 21},
                                         {"retry exceeded error", 12}};

constexpr Wording<AsyncEvent> kAsyncEvents[] = {{"qp fatal error", AsyncEvent::qp_fatal},
                                                {"work queue catastrophic error", AsyncEvent::qp_fatal},
                                                {"qp request error", AsyncEvent::qp_req_err},
                                                {"invalid request local work queue", AsyncEvent::qp_req_err},
                                                {"qp access error", AsyncEvent::qp_access_err},
                                                {"access violation work queue", AsyncEvent::qp_access_err},
                                                {"device fatal error", AsyncEvent::device_fatal},
                                                {"local catastrophic error", AsyncEvent::device_fatal},
                                                {"port error", AsyncEvent::port_err},
                                                {"port active", AsyncEvent::port_active},
                                                {"cq error", AsyncEvent::cq_err},
                                                {"srq error", AsyncEvent::srq_err},
                                                {"srq catastrophic error", AsyncEvent::srq_err},
                                                {"wq fatal", AsyncEvent::wq_fatal},
                                                {"communication established", AsyncEvent::comm_est},
                                                {"send queue drained", AsyncEvent::sq_drained},
                                                {"last wqe reached", AsyncEvent::qp_last_wqe_reached},
                                                {"client reregist", AsyncEvent::client_reregister},
                                                {"gid table change", AsyncEvent::gid_change},
                                                {"gid change", AsyncEvent::gid_change},
                                                {"lid change", AsyncEvent::lid_change},
                                                {"p_key change", AsyncEvent::pkey_change},
                                                {"sm change", AsyncEvent::sm_change}};

template <typename Value, std::size_t Size>
std::optional<Value> find_wording(std::string_view text, const Wording<Value> (&wordings)[Size]) {
  const std::string lower = lower_case(text);
  for (const auto& wording : wordings) {
    if (contains(lower, wording.words)) return wording.value;
  }
  return std::nullopt;
}

std::string as_name(std::string_view words) {
  std::string text = lower_case(trim(words));
  std::replace(text.begin(), text.end(), ' ', '_');
  return text;
}

}  // namespace

std::optional<int> number_after(std::string_view text, std::string_view marker, int base) {
  return leading_number(trim(after(text, marker)), base);
}

std::string_view word_after(std::string_view text, std::string_view marker, std::string_view stops) {
  return until_any(trim(after(text, marker)), stops);
}

std::string_view word_before(std::string_view text, std::string_view marker, std::string_view stops) {
  const auto end = text.find(marker);
  if (end == std::string_view::npos) return {};
  text = text.substr(0, end);
  return text.substr(text.find_last_of(stops) + 1);
}

bool contains_any(std::string_view text, std::initializer_list<std::string_view> parts) {
  return std::any_of(parts.begin(), parts.end(), [&](std::string_view part) { return contains(text, part); });
}

bool has_any(std::string_view text, std::string_view parts) {
  while (!parts.empty()) {
    if (contains(text, take_until(parts, '|'))) return true;
  }
  return false;
}

std::optional<int> completion_in(std::string_view text) { return find_wording(text, kCompletions); }
std::optional<AsyncEvent> async_event_in(std::string_view text) { return find_wording(text, kAsyncEvents); }

std::optional<CmEvent> cm_event_in(std::string_view text) {
  return from_name<CmEvent>(lower_case(word_after(text, "RDMA_CM_EVENT_", " ,;.:(")));
}

int errno_in(std::string_view text) {
  // Longer wordings before those that they begin with.
  for (const int error :
       {ETIMEDOUT, ENXIO,  ENODEV,        ENOENT,     ENOMEM, EINVAL,     ENETUNREACH,    EHOSTUNREACH,
        ENODATA,   EFAULT, EADDRNOTAVAIL, EOPNOTSUPP, EPERM,  EACCES,     ECONNREFUSED,   ECONNRESET,
        EAGAIN,    EIO,    ENOSPC,        ENOSYS,     EMFILE, EADDRINUSE, EPROTONOSUPPORT}) {
    if (contains(text, strerrordesc_np(error)) || (error != EIO && contains(text, strerrorname_np(error))))
      return -error;
  }
  constexpr int kLargestErrno = 133;
  const std::string lower = lower_case(text);
  const auto digits = after(lower, contains(lower, "errno") ? "errno" : "error code");
  const auto start = digits.find_first_not_of(" =:(-");
  const int error = start < 4 ? leading_number(digits.substr(start)).value_or(0) : 0;
  return error <= kLargestErrno ? -error : 0;
}

RejectReason reject_reason_named(std::string_view words) {
  const std::string text = as_name(words);
  if (text.starts_with("vendor_option")) return RejectReason::vendor_option_not_supported;
  // A mail program may have joined other text to the line.
  for (const auto reason : all<RejectReason>()) {
    if (text.starts_with(name(reason))) return reason;
  }
  return RejectReason::unknown;
}

std::optional<CmEvent> cm_event_named(std::string_view words) {
  const std::string text = as_name(words);
  return text == "address_error" ? CmEvent::addr_error : from_name<CmEvent>(text);
}

// From include/linux/mlx5/cq.h.
int status_of_syndrome(int syndrome) {
  constexpr int kGeneralError = 21;
  if (syndrome == 0x01 || syndrome == 0x02 || (syndrome >= 0x04 && syndrome <= 0x06)) return syndrome;
  if (syndrome >= 0x10 && syndrome <= 0x16) return syndrome - 0x10 + 7;
  return syndrome == 0x22 ? 16 : kGeneralError;
}

}  // namespace cmwatch::dialect
