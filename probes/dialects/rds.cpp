// Reliable Datagram Sockets: net/rds.
#include "probes/dialects/dialects.h"
#include "probes/dialects/words.h"

namespace cmwatch::dialect {
namespace {

Parsed parse(std::string_view message) {
  const auto text = after(message, "RDS/");
  // "<LOCAL,PEER,TOS>"
  auto addresses = word_after(text, "<", ">");
  Statement rds{.program = "rds_rdma", .source = trim(take_until(addresses, ','))};
  rds.instance = rds.peer = trim(take_until(addresses, ','));
  if (const auto status = number_after(text, " status "); status && contains(text, "completion")) {
    return rds.completion(*status);
  }
  if (contains(text, "> rejected, dropping connection")) return rds.rejected(RejectReason::unknown);
  if (const auto error = number_after(text, "rds_ib_setup_qp failed (")) {
    return rds.says(Sign::attempt_lacked_resources, *error);
  }
  if (contains(text, " conn connected <")) return rds.says(Sign::peer_answered).as(Role::effect);
  return std::nullopt;
}

}  // namespace

const Dialect kRds{.speaker = Speaker::consumer, .parse = parse, .keywords = "RDS/IB|RDS/RDMA", .openings = "RDS/"};

}  // namespace cmwatch::dialect
