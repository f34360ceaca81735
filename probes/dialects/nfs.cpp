// NFS over RDMA: net/sunrpc/xprtrdma. Kernels since 5.10 have moved most of these lines into tracepoints.
#include "probes/dialects/dialects.h"
#include "probes/dialects/words.h"

namespace cmwatch::dialect {
namespace {

Statement about(std::string_view endpoint) {
  Statement nfs = Statement{.program = "rpcrdma"}.to_endpoint(endpoint);
  nfs.instance = nfs.peer;
  return nfs;
}

Parsed parse_client(std::string_view text) {
  if (const auto rest = after(text, "removing device"); contains(rest, " for ")) {
    auto device = trim(rest.substr(0, rest.find(" for ")));
    if (device.starts_with('[')) device = until_any(device.substr(1), "]");
    return about(word_after(rest, " for ", " ")).says(Sign::device_removed).on(device);
  }
  if (const auto rest = after(text, "connection to "); !rest.empty()) {
    const Statement nfs = about(until_any(rest, " "));
    if (const auto words = after(rest, " rejected:"); !words.empty()) return nfs.rejected(reject_reason_named(words));
    if (const auto error = number_after(rest, " closed (")) return nfs.says(Sign::connection_closed, *error);
    if (contains(rest, " on ")) return nfs.on(word_after(rest, " on ")).as(Role::opened);
  }
  if (const auto status = completion_in(text)) return Statement{.program = "rpcrdma"}.completion(*status);
  return std::nullopt;
}

Parsed parse(std::string_view message) {
  if (const auto text = after(message, "rpcrdma: "); !text.empty()) return parse_client(text);
  if (const auto status = completion_in(after(message, "svcrdma: "))) {
    return Statement{.program = "svcrdma", .side = Side::passive}.completion(*status);
  }
  // NFS over TCP prints these too.
  const auto rest = after(message, "nfs: server ");
  const Statement server{.program = "rpcrdma", .instance = until_any(rest, " ")};
  if (contains(rest, " not responding")) {
    return server.says(Sign::requests_stalled).as(Role::effect).noting("the mount stalls");
  }
  if (contains(rest, " OK")) return server.says(Sign::peer_answered).as(Role::effect);
  return std::nullopt;
}

}  // namespace

const Dialect kNfs{.speaker = Speaker::consumer,
                   .parse = parse,
                   .keywords = "rpcrdma: |svcrdma: ",
                   .later_keywords = "nfs: server ",
                   .openings = "rpcrdma: |svcrdma: |nfs: server |RPC: "};

}  // namespace cmwatch::dialect
