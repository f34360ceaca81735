// The iSER initiator and target, which word their lines alike: infiniband/ulp/iser and isert.
#include "probes/dialects/dialects.h"
#include "probes/dialects/words.h"

namespace cmwatch::dialect {
namespace {

Parsed parse_attempt(const Statement& iser, std::string_view text) {
  if (const auto words = after(text, "Connection rejected:"); !words.empty()) {
    return iser.rejected(reject_reason_named(words)).as(Role::closing);
  }
  if (const auto status = number_after(text, "): status")) {
    return iser.cm_event(to_enum<CmEvent>(number_after(text, " (").value_or(-1)), *status);
  }
  if (contains(text, "reject connect request")) return iser.rejected(RejectReason::consumer_defined);
  if (const auto error = number_after(text, "rdma_create_qp failed for cma_id")) {
    return iser.says(Sign::attempt_lacked_resources, *error)
        .advising("lower ib_isert's `sg_tablesize`, which sizes the queue; compare with `ibv_devinfo -v`");
  }
  if (const auto error = number_after(text, "unable to alloc mem or create resource, err")) {
    return iser.says(Sign::attempt_lacked_resources, *error);
  }
  if (const auto error = number_after(text, "failed handle connect request")) {
    return iser.says(Sign::attempt_unclear, *error).as(Role::closing);
  }
  for (const std::string_view call : {"rdma_accept() failed with:", "failure connecting:"}) {
    if (const auto error = number_after(text, call)) return iser.attempt(Outcome::connect_error, *error);
  }
  if (const auto error = number_after(text, "rdma_resolve_addr failed:")) {
    return iser.attempt(Outcome::addr_error, *error);
  }
  if (const auto error = number_after(text, "resolve route failed:")) return iser.attempt(Outcome::route_error, *error);
  return std::nullopt;
}

Parsed parse(std::string_view message) {
  const bool is_target = contains(message, "isert: ");
  const Statement iser{.program = is_target ? "ib_isert" : "ib_iser", .side = is_target ? Side::passive : Side::active};
  if (contains(message, ": detected conn error")) {
    return iser.as(Role::sequel).noting("it was iSCSI connection", word_after(message, "connection", ":"));
  }
  const auto text = after(message, is_target ? "isert: " : "iser: ");
  if (auto attempt = parse_attempt(iser, text)) return attempt;
  if (const auto status = number_after(after(text, " failure: "), "(")) return iser.completion(*status);
  if (const auto event = async_event_in(text); event && contains(text, "event")) {
    return iser.async_event(*event).on(word_after(text, " on device "));
  }
  return std::nullopt;
}

}  // namespace

const Dialect kIser{.speaker = Speaker::consumer,
                    .parse = parse,
                    .keywords = "iser: |isert: ",
                    .later_keywords = "detected conn error",
                    .openings = "iser: |isert: |connection#:#: "};

}  // namespace cmwatch::dialect
