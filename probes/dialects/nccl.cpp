// NCCL and RCCL, 2.8 and later: src/transport/net_ib and src/misc/ibvwrap.cc.
#include <cerrno>

#include "probes/dialects/dialects.h"
#include "probes/dialects/words.h"

namespace cmwatch::dialect {
namespace {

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

// The log has no masks, so this takes a rail for a /24.
bool are_in_different_subnets(std::string_view a, std::string_view b) {
  return contains(a, ".") && contains(b, ".") && a.substr(0, a.rfind('.')) != b.substr(0, b.rfind('.'));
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
  } else if (const auto own = word_after(text, "localGid ::ffff:");
             *status == completion::kRetryExceeded && are_in_different_subnets(own, gid)) {
    nccl.advice = "the adapter " + std::string(nccl.device) + (nccl.device.empty() ? "(" : " (") + std::string(own) +
                  ") and its peer (" + std::string(gid) +
                  ") seem to be in different subnets: check that those rails connect, and if they do not, set "
                  "NCCL_CROSS_NIC=0; otherwise check the peer and the path";
  } else if (*status == completion::kLocalProtection) {
    nccl.advice = "check PCIe ACS and the IOMMU; if NCCL_NET_GDR_LEVEL=0 helps, GPUDirect is the cause";
  }
  return nccl.completion(*status);
}

// An empty GID shows as "::" or "N/A". The host that has it is at fault, and its peers fail for that.
Parsed parse_call(Statement nccl, std::string_view text) {
  // It tries every device that is listed, and a container lists those of others too.
  if (text.starts_with("ibv_open_device")) return nccl.failed(VerbsCall::open_device, errno_in(text)).as(Role::echo);
  if (!text.starts_with("ibv_modify_qp")) return read_verbs(nccl, text).value_or(nccl.as(Role::unclear));
  const int error = errno_in(text);
  const auto is_empty = [](std::string_view gid) { return gid == "::" || gid == "N/A"; };
  nccl.device = word_after(text, " dev ", ":, ");
  nccl.source = word_after(contains(text, "local GID index") ? after(text, "local GID index") : text, "local GID ");
  nccl.peer = word_after(text, "remote GID ");
  if (nccl.source == "::" || (is_empty(nccl.source) && error == -ENODATA)) {
    return nccl.failed(VerbsCall::modify_qp, -ENODATA)
        .advising(
            "unset NCCL_IB_GID_INDEX, or choose one that `show_gids` lists on this host; check that the interface "
            "still has its address");
  }
  if (nccl.peer == "::") return nccl.says(Sign::peer_lacks_gid, error);
  if (error != -ENODEV) {
    nccl.advice = error == -ETIMEDOUT ? "ping the peer's RoCE address from this one; if the rails are not connected to "
                                        "each other, set NCCL_CROSS_NIC=0"
                                      : "check NCCL_IB_GID_INDEX and NCCL_IB_HCA against `show_gids`";
  }
  return nccl.failed(VerbsCall::modify_qp, error);
}

// aws-ofi-nccl. EFA has no CM, no ARP, no UDP port and no PFC.
Parsed parse_efa(Statement nccl, std::string_view message) {
  if (!contains_any(message, {"Unresponsive receiver", "Unreachable remote"})) return nccl.as(Role::unclear);
  nccl.site = word_after(message, "NET/OFI Request ");
  nccl.peer = word_after(after(message, "Peer EFA addr"), "[", "]");
  return nccl.says(Sign::connection_timed_out)
      .advising(
          "the security group must allow all traffic to and from itself, which 0.0.0.0/0 does not cover; then check "
          "that the peer's process runs");
}

// These come at level INFO, in healthy jobs too.
Parsed parse_start(Statement nccl, std::string_view message) {
  if (const auto socket = word_after(message, contains(message, "Bootstrap") ? ": Using " : " OOB ");
      contains(socket, "<")) {
    nccl.source = until_any(after(socket, ":"), "<");
    if (nccl.host.empty()) return nccl.as(Role::harmless);
    return nccl.says(Sign::has_address)
        .as(contains(message, "Using [0]") && contains(message, " OOB ") ? Role::found_device : Role::first);
  }
  if (contains(message, "NET/IB : No device found") || contains(message, "Failed to open libibverbs"))
    return nccl.as(Role::doubt);
  if (!contains_any(message, {"Using network Socket", " via NET/Socket/"})) return std::nullopt;
  return nccl.says(Sign::fell_back)
      .guessed()
      .as(Role::effect)
      .advising(
          "the job runs over TCP, and so is slow. If its hosts have adapters, give it or its container /dev/infiniband "
          "and a matching provider library; `cmwatch doctor` inside it shows what is missing")
      .noting("the job runs over TCP");
}

Parsed parse(std::string_view message) {
  const Statement nccl = speaker(message);
  const bool warns = contains(message, "WARN ");
  if (const auto text = after(message, "Got completion"); !text.empty() && contains(message, "NET/IB")) {
    return parse_completion(nccl, text);
  }
  if (const auto text = after(message, "Call to "); text.starts_with("ibv_") && contains(text, " failed")) {
    if (message.find("NCCL INFO") < message.find("Call to ")) return nccl.as(Role::harmless);
    if (contains(text, ", retrying ")) return nccl.as(Role::harmless);  // only its last try is a failure
    auto call = parse_call(nccl, text);
    // Without a header, two lines that differ are two failures.
    if (call) call->site = text;
    return call;
  }
  if (contains(message, "NET/OFI Request") && contains(message, "completed with error"))
    return parse_efa(nccl, message);
  if (!warns) return parse_start(nccl, message);
  if (contains(message, "Failed to open libibverbs")) {
    return nccl.says(Sign::device_unusable)
        .guessed()  // the host may have no adapter
        .noting("libibverbs is missing")
        .advising("if the job is to use RDMA, install rdma-core's libraries and providers where it runs");
  }
  if (const auto device = word_after(message, "Unable to open device "); !device.empty())
    return nccl.failed(VerbsCall::open_device, 0).on(device).as(Role::echo);
  if (const auto event = async_event_in(after(message, " async "))) {
    const auto port = word_after(after(message, "NET/IB"), ":", " ");  // "mlx5_3:1", if it is there
    return nccl.async_event(*event).on(contains(port, ":") ? until_any(port, ":") : "");
  }
  if (contains(message, "communicator encountered a fatal error")) return nccl.as(Role::sequel);
  if (contains(message, "ncclIbRoceGetVersionNum")) {
    return nccl.failed(VerbsCall::query_gid, errno_in(message))
        .advising("the GID table has gaps, as in a pod: update NCCL, or set NCCL_IB_GID_INDEX for each pod");
  }
  if (contains(message, "only one link type")) {
    return nccl.failed(VerbsCall::modify_qp, 0)
        .guessed()
        .noting("InfiniBand and RoCE adapters are mixed")
        .advising("list only adapters of one link layer in NCCL_IB_HCA, on every host");
  }
  if (contains(message, "GID table changed")) return nccl.as(Role::harmless);
  if (contains_any(message, {"NET/IB", "NET/OFI", "NET/UCX"})) return nccl.as(Role::unclear);
  return std::nullopt;
}

}  // namespace

// Not "NCCL WARN", which starts like every other line of NCCL's.
const Dialect kNccl{Speaker::job, parse,
                    "CL WARN|Got completion|to ibv_|OFI Unable|OFI Request|; OOB |Bootstrap|No device found|open "
                    "libibverbs|network Socket|T/Socket/"};

}  // namespace cmwatch::dialect
