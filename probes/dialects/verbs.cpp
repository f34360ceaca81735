// The general reader: calls, errors, completions and events, in the words that every program has from rdma-core.
#include <algorithm>
#include <cerrno>

#include "probes/dialects/dialects.h"
#include "probes/dialects/words.h"

namespace cmwatch::dialect {
namespace {

struct CallWords {
  VerbsCall call;
  std::string_view words;  // in lower case, with '|' between
};

constexpr std::array kCallWords{
    CallWords{
        VerbsCall::reg_mr,
        "reg_mr|mr_reg|reg_dmabuf_mr|register memory|register mr|memory registration|allocate mr|register the memory|"
        "create mr|reg mr|check failed: mr"},
    CallWords{VerbsCall::modify_qp, "modify_qp|modify qp|qp to rtr|qp state to rtr|modify queue pair"},
    CallWords{VerbsCall::create_qp,
              "create_qp|create qp|create queue pair|extended queue pair|create the qp|create a qp"},
    CallWords{VerbsCall::create_cq, "create_cq|create cq|create completion queue|create a completion queue"},
    CallWords{VerbsCall::create_srq, "create_srq|create srq"},
    CallWords{VerbsCall::create_ah, "create_ah|create ah|create address handle"},
    CallWords{VerbsCall::alloc_pd, "alloc_pd|allocate pd|protection domain"},
    CallWords{VerbsCall::query_gid, "query_gid|query gid"},
    CallWords{VerbsCall::open_device,
              "ibv_open_device|open rdma device|open ib device|open device mlx|get context for the device|umad port"},
    CallWords{VerbsCall::get_device_list, "ibv_get_device_list|ib devices list|get rdma device|get ib device"}};

// Libraries probe for features, and say at these levels what did not work.
bool is_chatter(std::string_view message, std::string_view lower) {
  const bool is_glog_info = message.size() > 9 && message.front() == 'I' && leading_number(message.substr(1, 4)) &&
                            (message[5] == ' ' || message[9] == ' ');
  // A line's level comes before its trouble.
  const auto head =
      message.substr(0, std::min({message.find("WARN "), message.find("ERROR "), message.find(" failed")}));
  return is_glog_info || contains_any(head, {"DEBUG", "TRACE", " DIAG ", "INFO"}) ||
         (!has_any(lower, "no fallback|without fallback|without a fallback|fallback failed|cannot fall back") &&
          has_any(lower,
                  "<info>|<debug>|<trace>|[debug]|[info]|[trace]|level=debug|level=info|retrying|, trying |will retry|"
                  "try again with|falling back|fall back|fallback"));
}

std::string_view device_in(std::string_view message) {
  for (const std::string_view family :
       {"mlx5_", "mlx4_", "bnxt_re", "irdma", "rocep", "rdmap", "rxe", "ibp", "erdma_", "efa_"}) {
    for (auto at = message.find(family); at != std::string_view::npos; at = message.find(family, at + 1)) {
      const auto word = until_any(message.substr(at), " :,/;)]\"'.");
      const bool starts_word = at == 0 || contains(" =([:'\"", message.substr(at - 1, 1));
      if (starts_word && (leading_number(word.substr(family.size())) || word.starts_with("mlx5_bond_"))) return word;
    }
  }
  return {};
}

// What follows "status", or else "error", and a little punctuation.
std::string_view status_text(std::string_view lower) {
  const auto rest = after(lower, contains(lower, "status") ? "status" : "error");
  const auto start = rest.find_first_not_of(" =:(");
  return start < 4 ? rest.substr(start) : std::string_view();
}

// "IBV_WC_RETRY_EXC_ERR", its words, or its number in a line about a completion.
std::optional<int> completion_named(std::string_view message, std::string_view lower) {
  for (const WcStatus status : all<WcStatus>()) {
    const auto at = lower.find(name(status));
    if (at == std::string_view::npos || status == WcStatus::success) continue;
    // "IBV_WC_RETRY_EXC_ERR=0" is a counter.
    const auto rest = lower.substr(at + name(status).size());
    if ((rest.starts_with('=') || rest.starts_with(": ") || rest.starts_with("\":")) &&
        leading_number(trim(rest.substr(rest.starts_with('"') ? 2 : 1))) == 0)
      continue;
    const auto before = lower.substr(0, at);
    // Without its prefix, "general_err" or "fatal_err" may be anybody's.
    const bool stands_alone = !before.ends_with('_') && contains_any(name(status), {"retry_", "rem_", "loc_", "flush"});
    if (stands_alone || before.ends_with("_wc_")) return number(status);
  }
  const bool of_completion =
      has_any(lower,
              "work completion|completion with|completion error|completion status|completion failed|wc "
              "status|wc.status|wc->status|wc error|bad wc|cqe|poll_cq|poll cq|vendor_err|vendor err");
  if (const auto status = completion_in(message)) {
    // Some of the wordings are ordinary English.
    if (of_completion || has_any(lower, "retry count|request flushed|wr flushed") || looks_like_rdma_error(message))
      return status;
  }
  if (!of_completion ||
      (contains(lower, "cqe") && !looks_like_rdma_error(message) && !has_any(lower, "vendor|cqe with error")))
    return std::nullopt;
  if (const auto compared = after(lower, "ibv_wc_success. "); contains(compared, " vs 0"))
    return leading_number(compared);
  const auto digits = status_text(lower);
  const auto status = digits.starts_with("0x") ? leading_number(digits.substr(2), 16) : leading_number(digits);
  return status > 0 && to_enum<WcStatus>(status.value_or(0)) ? status : std::nullopt;
}

Parsed read_cm(Statement speaker, std::string_view message, std::string_view lower, bool fails) {
  if (const auto event = cm_event_in(message.substr(std::min(message.rfind("RDMA_CM_EVENT_"), message.size())))) {
    // The last event that is named is the one that came; an earlier one was expected.
    return speaker.cm_event(event, leading_number(status_text(lower)).value_or(errno_in(message)));
  }
  const int error = errno_in(message);
  if (!fails && error == 0) return std::nullopt;
  // These give ENODEV when librdmacm finds no device at all, whatever the address.
  const bool finds_none =
      error == -ENODEV && has_any(lower, "rdma_getaddrinfo|rdma_create_id|rdma_get_devices|rsocket");
  if (finds_none || has_any(lower, "rdma_create_event_channel|/dev/infiniband/"))
    return speaker.says(Sign::device_unusable, error);
  if (contains(lower, "rdma_resolve_addr")) return speaker.attempt(Outcome::addr_error, error);
  if (contains(lower, "rdma_resolve_route")) return speaker.attempt(Outcome::route_error, error);
  if (has_any(lower, "rdma_bind_addr|rdma_listen|rdma_create_ep") && error == -ENODEV)
    return speaker.attempt(Outcome::addr_error, error);
  if (contains(lower, "rdma_accept")) speaker.side = Side::passive;
  if (has_any(lower, "rdma_connect|rdma_accept")) return speaker.attempt(Outcome::connect_error, error);
  return std::nullopt;
}

Parsed read_libraries(const Statement& speaker, std::string_view lower) {
  if (contains(lower, "couldn't load driver")) return speaker.as(Role::harmless);  // of providers for other adapters
  if (has_any(lower, "does not support the kernel abi") ||
      (has_any(lower, "libibverbs.so|libmlx5.so|librdmacm.so|libefa.so") &&
       has_any(lower, "version `|undefined symbol")))
    return speaker.says(Sign::versions_disagree)
        .noting("the RDMA libraries and what uses them are of different releases");
  if (has_any(lower, "libibverbs.so|librdmacm.so|libmlx5.so") && contains(lower, "cannot open shared object"))
    return speaker.says(Sign::device_unusable)
        .noting("a library is missing")
        .advising("install rdma-core's libraries and providers where the job runs");
  if (contains(lower, "libibverbs") && has_any(lower, "device-specific driver found|open config directory"))
    return speaker.says(Sign::device_unusable)
        .as(Role::echo)
        .noting("libibverbs has no provider for it")
        .advising("install rdma-core's providers, or those of the host's OFED, where the job runs");
  if (has_any(lower, "could not insert 'nvidia_peermem'|could not insert 'nv_peer_mem'") &&
      has_any(lower, "invalid argument|unknown symbol"))
    return speaker.says(Sign::versions_disagree)
        .advising("reinstall the GPU's driver after the OFED that it is to use, or use DMA-BUF instead");
  if ((!speaker.device.empty() && has_any(lower, "port not active|port is not active")) ||
      (contains(lower, "port number ") && has_any(lower, " state is down| state is init| state is armed")))
    return speaker.says(Sign::device_unusable)
        .noting("its port is not active")
        .advising("check `rdma link` on this host, then that port's interface, cable and subnet manager");
  // The devices that are there may be listed after it.
  const auto absence = std::min(lower.find(" not found"), lower.find(" not available"));
  if (!speaker.device.empty() && absence != lower.npos && contains(lower.substr(0, absence), speaker.device) &&
      contains(lower, "device"))
    return speaker.says(Sign::device_unusable)
        .as(Role::echo)
        .noting("the device that it was told to use is not there")
        .advising("compare the job's device names with `ibv_devinfo` where it runs; the port must be active");
  if (has_any(lower,
              "no ib devices found|no rdma devices|no rdma device found|did not detect devices|no available rnic|"
              "find the infiniband"))
    return speaker.says(Sign::device_unusable).as(Role::echo);
  return std::nullopt;
}

Parsed parse(std::string_view message) {
  auto statement = read_verbs({.program = "program"}, message);
  if (statement) statement->is_guess = true;
  return statement;
}

}  // namespace

Parsed read_verbs(Statement speaker, std::string_view message) {
  const std::string lower = lower_case(message);
  if (is_chatter(message, lower)) return speaker.as(Role::harmless);
  if (speaker.device.empty()) speaker.device = device_in(message);
  if (auto library = read_libraries(speaker, lower)) return library;
  const bool fails = has_any(lower, "fail|error|unable|couldn't|could not|cannot|can't|null");
  if (auto connecting = read_cm(speaker, message, lower, fails)) return connecting;
  const int error = errno_in(message);
  for (const auto& [call, words] : kCallWords) {
    if ((fails || error != 0) && has_any(lower, words)) return speaker.failed(call, error);
  }
  if (const auto status = completion_named(message, lower)) return speaker.completion(*status);
  const auto named = from_name<AsyncEvent>(until_any(after(lower, "ibv_event_"), " ,.;:()"));
  if (const auto event = named ? named : contains(lower, "async") ? async_event_in(message) : std::nullopt)
    return speaker.async_event(*event);
  return std::nullopt;
}

// It also gets each line that has a word of RDMA's and a word of trouble.
const Dialect kVerbs{
    Speaker::job, parse,
    "ibv_reg_|ibv_create_|ibv_modify_|ibv_open_|ibv_get_dev|IBV_WC_|IBV_EVENT_|RDMA_CM_EVENT_|rdma_resolve_|"
    "rdma_create_|rdma_bind_|rdma_connect|etry count|Flushed Error|llocate MR|reate QP|reate CQ|reate AH|odify QP|IB "
    "devices|"
    "RDMA device|detect devices|kernel ABI|libibverbs.so|libmlx5.so|librdmacm.so|vendor_err|vendor err|ork "
    "completion|wc status|WC status|bad completion|emory regi|_mr_reg|queue pair|ompletion queue|port not active|"
    "rdma_getaddrinfo|rdma_accept|rsocket|_EXC_ERR|_FLUSH_ERR|_ACCESS_ERR|_PROT_ERR|_REQ_ERR|_LEN_ERR|_OP_ERR|cqe with "
    "error|"
    "libibverbs: |could not insert|Port number |IB device |context for the device|UMAD port|failed: mr"};

}  // namespace cmwatch::dialect
