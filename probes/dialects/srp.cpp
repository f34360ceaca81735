// The SRP initiator: infiniband/ulp/srp/ib_srp.c and scsi/scsi_transport_srp.c.
#include "probes/dialects/dialects.h"
#include "probes/dialects/words.h"

namespace cmwatch::dialect {
namespace {

Statement login_refused(const Statement& srp, int reason) {
  const Statement refused = srp.rejected(RejectReason::consumer_defined);
  switch (reason) {
    case 0x00010001:
      return refused.noting("the target lacks resources");
    case 0x00010002:
      return refused.noting("the target takes no requests of this size").advising("lower `max_it_iu_size`");
    case 0x00010005:
      return refused.noting("the target allows only one channel").advising("set ib_srp's `ch_count` to 1");
    case 0x00010006:
      return refused.noting("the target's limit on channels is reached").advising("lower ib_srp's `ch_count`");
    default:
      return refused;
  }
}

Parsed parse_reject(const Statement& srp, std::string_view text) {
  if (const auto reason = number_after(text, "REJECTED, reason 0x", 16)) return login_refused(srp, *reason);
  if (contains(text, "SRP_LOGIN_REJ: requested max_it_iu_len")) return login_refused(srp, 0x00010002);
  if (const auto reason = number_after(text, "REJ reason 0x", 16)) return srp.attempt(Outcome::rejected, *reason);
  const auto words = after(text, "REJ reason: ");
  if (words.empty()) return std::nullopt;
  const auto constant = after(words, "IB_CM_REJ_");
  return srp.rejected(reject_reason_named(constant.empty() ? words : constant));
}

Parsed parse(std::string_view text) {
  Statement srp{.program = "ib_srp", .instance = word_after(text, "scsi host", ":")};
  if (srp.instance.empty() && !contains(text, "ib_srp: ")) return std::nullopt;
  if (!srp.instance.empty()) srp = srp.noting("logged for host", srp.instance);
  if (auto reject = parse_reject(srp, text)) return reject;
  if (const auto status = number_after(after(after(text, "ib_srp: failed "), " status "), "(")) {
    return srp.completion(*status);
  }
  if (const auto status = number_after(text, "Got failed path rec status")) {
    return srp.attempt(Outcome::route_error, *status);
  }
  if (contains(text, "Path record query failed")) return srp.as(Role::sequel);
  if (const auto rest = after(text, "Resolving address "); !rest.empty()) {
    return srp.attempt(Outcome::addr_error, number_after(rest, "failed (").value_or(0))
        .to_endpoint(until_any(rest, " "));
  }
  if (contains(text, "Sending CM REQ failed")) return srp.says(Sign::attempt_unclear);
  if (const auto rest = after(text, "ib_srp: Connection "); contains(rest, " failed")) {
    return srp.says(Sign::attempt_unclear).to(word_after(rest, " to ")).as(Role::closing);
  }
  if (contains(text, "reconnect succeeded")) return srp.says(Sign::peer_answered).as(Role::effect);
  if (contains(text, "REJ received")) return srp.as(Role::harmless);
  return std::nullopt;
}

}  // namespace

const Dialect kSrp{.speaker = Speaker::consumer,
                   .parse = parse,
                   .keywords = "ib_srp: |REJ reason|SRP_LOGIN_REJ",
                   .openings = "scsi host#: |ib_srp: "};

}  // namespace cmwatch::dialect
