// NCCL and RCCL, 2.8 and later: src/transport/net_ib and src/misc/ibvwrap.cc.
#include <cerrno>

#include "probes/dialects/dialects.h"
#include "probes/dialects/words.h"

namespace cmwatch::dialect {
namespace {

constexpr std::string_view kRegistrationAdvice =
    "raise the job's `ulimit -l`; if the memory is a GPU's, check that nvidia-peermem is loaded";

// "HOST:PID:TID [GPU] ", which PyTorch leaves out when it repeats the last error.
Statement speaker(std::string_view message) {
  Statement nccl{.program = "nccl"};
  for (auto rest = message.substr(0, message.find("NCCL WARN")); !rest.empty();) {
    auto word = take_until(rest, ' ');
    if (!rest.starts_with('[')) continue;
    const auto host = take_until(word, ':');
    const auto pid = leading_number<std::uint32_t>(take_until(word, ':'));
    if (!pid || !leading_number(word)) continue;
    nccl.host = host.substr(host.find_last_of(")]") + 1);
    nccl.pid = *pid;
  }
  return nccl;
}

// "with error 12", "with status=12" or "with status=IBV_WC_RETRY_EXC_ERR(12)"
std::optional<int> status_in(std::string_view text) {
  if (const auto status = number_after(text, "with error")) return status;
  const auto word = word_after(text, "with status=");
  return word.starts_with("IBV_") ? number_after(word, "(") : leading_number(word);
}

Parsed parse_completion(Statement nccl, std::string_view text) {
  const auto status = status_in(text);
  if (!status) return nccl.as(Role::unclear);
  // The TCP socket's address, which unlike the GID is the same on every rail.
  if (const auto socket = word_after(text, "from peer ", " "); contains(socket, "<")) {
    nccl.site = socket;
    nccl.peer = until_any(socket, "<");
  }
  nccl.device = word_after(text, " hca ");
  auto gid = word_after(text, contains(text, "remoteGids") ? "remoteGids" : "remoteGid ");
  if (gid.starts_with("::ffff:")) gid = after(gid, "::ffff:");
  if (!gid.empty()) nccl = nccl.noting("the peer's RoCE address is ", gid);
  if (*status == completion::kRetryExceeded && nccl.peer.empty()) {
    nccl.advice =
        "if this came just after set-up, the NICs cannot reach each other: check NCCL_IB_GID_INDEX, then run "
        "perftest with that index";
  } else if (*status == completion::kLocalProtection) {
    nccl.advice = "check PCIe ACS and the IOMMU; if NCCL_NET_GDR_LEVEL=0 helps, GPUDirect is the cause";
  }
  return nccl.completion(*status);
}

Parsed parse_call(Statement nccl, std::string_view text) {
  const int error = errno_in(text);
  if (text.starts_with("modify_qp")) {
    nccl.device = word_after(text, "on dev ", ":, ");
    nccl.source = word_after(after(text, "local GID index"), "local GID ");
    nccl.peer = word_after(text, "remote GID ");
    nccl.advice = error == -ETIMEDOUT ? "ping the peer's RoCE address from this one; if the rails are not connected to "
                                        "each other, set NCCL_CROSS_NIC=0"
                                      : "check NCCL_IB_GID_INDEX and NCCL_IB_HCA against `show_gids`";
    return nccl.says(Sign::transition_failed, error);
  }
  if (text.starts_with("reg_")) return nccl.says(Sign::resources_lacking, error).advising(kRegistrationAdvice);
  return text.starts_with("create_") ? nccl.says(Sign::resources_lacking, error) : nccl.as(Role::unclear);
}

Parsed parse(std::string_view message) {
  const Statement nccl = speaker(message);
  const bool warns = contains(message, "WARN ");
  if (const auto text = after(message, "Got completion"); !text.empty() && contains(message, "NET/IB")) {
    return parse_completion(nccl, text);
  }
  if (const auto text = after(message, "Call to ibv_"); contains(text, " failed")) {
    if (contains(text, ", retrying ")) return nccl.as(Role::harmless);  // only its last try is a failure
    auto call = parse_call(nccl, text);
    if (call) call->site = until_any(text, " ");
    return call;
  }
  if (!warns) return std::nullopt;
  if (const auto event = async_event_in(after(message, " async "))) {
    const auto port = word_after(after(message, "NET/IB"), ":", " ");  // "mlx5_3:1", if it is there
    return nccl.async_event(*event).on(contains(port, ":") ? until_any(port, ":") : "");
  }
  if (contains(message, "communicator encountered a fatal error")) return nccl.as(Role::sequel);
  if (contains(message, "GID table changed")) return nccl.as(Role::harmless);
  if (contains(message, "NET/OFI Unable to register memory")) {
    return nccl.says(Sign::resources_lacking, errno_in(message)).advising(kRegistrationAdvice);
  }
  if (contains_any(message, {"NET/IB", "NET/OFI", "NET/UCX"})) return nccl.as(Role::unclear);
  return std::nullopt;
}

}  // namespace

// Not "NCCL WARN", which starts like every other line of NCCL's.
const Dialect kNccl{Speaker::job, parse, "CL WARN|Got completion|to ibv_|OFI Unable", "", " NCCL INFO "};

}  // namespace cmwatch::dialect
