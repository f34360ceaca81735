#include "agent/sources/qps/driver_counters.h"

#include <array>

#include "probes/common/files.h"
#include "probes/events/payloads.h"
#include "probes/events/text.h"

namespace cmwatch {
namespace {

// Each member is a sum of counters. One that a kernel lacks adds nothing, so names of several releases stand together.
struct Driver {
  std::string_view known_by;  // a counter that no other driver has
  std::string_view retry_exceeded{};
  std::string_view rnr_retry_exceeded{};
  std::string_view other{};
  std::string_view not_other{};  // what `other` also counts
  std::string_view ack_timeouts{};
  std::string_view answered{};
  std::string_view hints{};
  std::string_view traffic{};
  std::string_view resent{};
  std::string_view gaps{};
  std::string_view sent{};
  std::string_view rnr_sent{};
  std::string_view rnr_received{};
  bool omits_sends = false;
  bool has_live_psns = false;
  bool hides_qps = false;
};

constexpr std::array kDrivers{
    // mlx5. Most releases lack the two counters for retries. Netlink lists no QP that was made through DEVX.
    Driver{.known_by = "req_cqe_flush_error",
           .retry_exceeded = "req_transport_retries_exceeded",
           .rnr_retry_exceeded = "req_rnr_retries_exceeded",
           .other = "req_cqe_error",
           .not_other = "req_cqe_flush_error req_transport_retries_exceeded req_rnr_retries_exceeded",
           .ack_timeouts = "local_ack_timeout_err",
           .answered = "req_remote_invalid_request req_remote_access_errors",
           .hints = "resp_local_length_error resp_remote_access_errors",
           .traffic = "rx_write_requests rx_read_requests rx_atomic_requests",
           .resent = "packet_seq_err implied_nak_seq_err",
           .gaps = "out_of_sequence duplicate_request",
           .rnr_sent = "out_of_buffer",
           .rnr_received = "rnr_nak_retry_err",
           .omits_sends = true,
           .has_live_psns = true,
           .hides_qps = true},
    // bnxt_re
    Driver{.known_by = "max_retry_exceeded",
           .retry_exceeded = "max_retry_exceeded",
           .other = "bad_resp_err local_qp_op_err local_protection_err mem_mgmt_op_err remote_op_err "
                    "remote_invalid_req_err req_remote_invalid_request remote_access_err req_remote_access_errors",
           .ack_timeouts = "to_retransmits local_ack_timeout_err",
           .hints = "unrecoverable_err res_length_mismatch resp_local_length_error res_cmp_err",
           .traffic = "rx_pkts",
           .resent = "seq_err_naks_rcvd",
           .gaps = "oos_drop_count dup_req duplicate_request",
           .sent = "tx_pkts",
           .rnr_received = "rnr_naks_rcvd rnr_nak_retry_err"},
    // irdma counts no failures. It raises an asynchronous event for each, and answers a dump from memory.
    Driver{.known_by = "ip4InDiscards", .hints = "tcpRetransSegs RetransSegs RTO", .traffic = "ip4InPkts ip6InPkts"},
    // rxe
    Driver{.known_by = "retry_exceeded_err",
           .retry_exceeded = "retry_exceeded_err",
           .rnr_retry_exceeded = "retry_rnr_exceeded_err",
           .ack_timeouts = "completer_retry_err",  // and the retries that a peer asked for
           .hints = "send_err",
           .traffic = "rcvd_pkts",
           .resent = "rcvd_seq_err",
           .gaps = "out_of_seq_request duplicate_request",
           .sent = "sent_pkts",
           .rnr_sent = "send_rnr_err",
           .rnr_received = "rcvd_rnr_err",
           .has_live_psns = true},
};

std::uint32_t sum(const PortCounters& counters, std::string_view names) {
  std::uint64_t total = 0;
  while (!names.empty()) {
    if (const auto counter = counters.find(take_until(names, ' ')); counter != counters.end()) total += counter->second;
  }
  return static_cast<std::uint32_t>(total);
}

}  // namespace

std::optional<ErrorLevels> error_levels(const PortCounters& counters) {
  for (const Driver& driver : kDrivers) {
    if (!counters.contains(driver.known_by)) continue;
    return ErrorLevels{.retry_exceeded = sum(counters, driver.retry_exceeded),
                       .rnr_retry_exceeded = sum(counters, driver.rnr_retry_exceeded),
                       .other = sum(counters, driver.other) - sum(counters, driver.not_other),
                       .ack_timeouts = sum(counters, driver.ack_timeouts),
                       .answered = sum(counters, driver.answered),
                       .hints = sum(counters, driver.hints),
                       .traffic = sum(counters, driver.traffic),
                       .resent = sum(counters, driver.resent),
                       .gaps = sum(counters, driver.gaps),
                       .sent = driver.sent.empty() ? std::nullopt : std::optional(sum(counters, driver.sent)),
                       .rnr_sent = sum(counters, driver.rnr_sent),
                       .rnr_received = sum(counters, driver.rnr_received),
                       .omits_sends = driver.omits_sends,
                       .has_live_psns = driver.has_live_psns,
                       .sight = (counters.contains(driver.retry_exceeded) ? QpWatch::kRetries : 0U) |
                                (counters.contains(driver.rnr_retry_exceeded) ? QpWatch::kRnrRetries : 0U) |
                                (driver.other.empty() ? 0U : QpWatch::kOtherErrors) |
                                (driver.hides_qps ? 0U : QpWatch::kNoHiddenQps)};
  }
  return std::nullopt;
}

PortCounters device_counters(const std::string& directory) {
  const Driver& mlx5 = kDrivers.front();
  PortCounters counters;
  if (!path_exists(directory + "/" + std::string(mlx5.known_by))) return counters;
  for (std::string_view names : {mlx5.other, mlx5.not_other, mlx5.ack_timeouts, mlx5.answered, mlx5.hints, mlx5.traffic,
                                 mlx5.resent, mlx5.gaps}) {
    while (!names.empty()) {
      const std::string counter(take_until(names, ' '));
      if (const auto value = leading_number<std::uint64_t>(read_line(directory + "/" + counter)))
        counters[counter] = *value;
    }
  }
  return counters;
}

}  // namespace cmwatch
