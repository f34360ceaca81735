// Lustre's RDMA transport: lnet/klnds/o2iblnd.
#include <cerrno>

#include "probes/dialects/dialects.h"
#include "probes/dialects/words.h"

namespace cmwatch::dialect {
namespace {

Statement rejected(const Statement& lnet, std::string_view words) {
  if (const auto port = word_after(words, "no listener at "); !port.empty()) {
    return lnet.rejected(RejectReason::invalid_service_id).noting("LNet does not listen on port ", port);
  }
  const bool by_lnet = contains_any(words, {"o2iblnd", "consumer defined"});
  if (by_lnet) return lnet.rejected(RejectReason::consumer_defined);
  return lnet.attempt(Outcome::rejected, number_after(words, "reason").value_or(0));
}

Parsed parse_about_peer(Statement lnet, std::string_view text) {
  if (contains(text, "Timed out RDMA with")) return lnet.says(Sign::connection_timed_out);
  if (contains(text, "Timed out tx for"))
    return lnet.says(Sign::requests_stalled, -ETIMEDOUT).noting("queued sends timed out");
  if (const auto words = after(text, " rejected: "); !words.empty()) return rejected(lnet, words);
  if (const auto status = number_after(text, ": ADDR ERROR")) return lnet.attempt(Outcome::addr_error, *status);
  if (const auto status = number_after(text, ": ROUTE ERROR")) return lnet.attempt(Outcome::route_error, *status);
  if (const auto status = number_after(text, ": UNREACHABLE")) return lnet.attempt(Outcome::unreachable, *status);
  if (const auto status = number_after(text, ": CONNECT ERROR")) return lnet.attempt(Outcome::connect_error, *status);
  if (const auto status = number_after(text, ": REJECTED")) {
    lnet.side = Side::passive;
    return lnet.attempt(Outcome::rejected, *status);
  }
  if (const auto status = number_after(after(after(text, "Can't resolve addr for "), "@"), ":")) {
    return lnet.attempt(Outcome::addr_error, *status);
  }
  if (contains_any(text, {"Tx -> ", "Rx from "})) {
    if (const auto status = number_after(text, contains(text, "failed:") ? "failed:" : "failed")) {
      return lnet.completion(*status);
    }
  }
  if (contains(text, "Connection restored to")) return lnet.says(Sign::peer_answered).as(Role::effect);
  if (contains(text, ") was lost"))
    return lnet.as(Role::sequel).noting("it serves ", word_after(text, "Connection to "));
  // The file system has many lines about a peer that has failed.
  return lnet.as(Role::sequel);
}

Parsed parse(std::string_view text) {
  Statement lnet{.program = "ko2iblnd", .site = word_after(text, ":(o2iblnd", ")")};
  if (const auto skipped = number_after(text, " Skipped "); skipped > 0 && !lnet.site.empty()) {
    lnet.count = skipped.value_or(0);
    return lnet.as(Role::repeats).noting("Lustre skipped these lines, and some may concern other peers");
  }
  if (contains(text, "Can't load LND o2ib")) return lnet.as(Role::sequel);
  // "Timed out RDMA with" follows, and names the peer.
  if (contains(text, "Timed out tx: ")) return lnet.as(Role::hint);
  if (const auto error = number_after(text, "Can't create QP:"))
    return lnet.says(Sign::attempt_lacked_resources, *error);
  lnet.instance = lnet.peer = word_before(text, "@o2ib", " (->");
  return lnet.peer.empty() ? std::nullopt : parse_about_peer(lnet, text);
}

}  // namespace

const Dialect kLustre{.speaker = Speaker::consumer,
                      .parse = parse,
                      .keywords = "@o2ib|o2iblnd",
                      .openings = "LNet: |LNetError: |Lustre: |LustreError: "};

}  // namespace cmwatch::dialect
