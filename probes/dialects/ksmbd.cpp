// The kernel's SMB server: fs/smb/server/transport_rdma.c.
#include "probes/dialects/dialects.h"
#include "probes/dialects/words.h"

namespace cmwatch::dialect {
namespace {

Parsed parse(std::string_view message) {
  const auto text = after(message, "smb_direct: ");
  const Statement ksmbd{.program = "ksmbd", .side = Side::passive};
  if (const auto status = completion_in(text)) return ksmbd.completion(*status);
  if (contains(text, "Can't create RDMA ")) {
    return ksmbd.says(Sign::attempt_lacked_resources, number_after(text, ": ").value_or(0));
  }
  if (const auto error = number_after(text, "error at rdma_accept:")) {
    return ksmbd.attempt(Outcome::connect_error, *error);
  }
  if (const auto error = number_after(text, "Can't accept RDMA client:")) {
    return ksmbd.says(Sign::attempt_unclear, *error).as(Role::closing);
  }
  return std::nullopt;
}

}  // namespace

const Dialect kKsmbd{.speaker = Speaker::consumer,
                     .parse = parse,
                     .keywords = "smb_direct: ",
                     .openings = "ksmbd: smb_direct: |smb_direct: "};

}  // namespace cmwatch::dialect
