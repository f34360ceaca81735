// RTRS, the transport of RNBD: infiniband/ulp/rtrs.
#include "probes/dialects/dialects.h"
#include "probes/dialects/words.h"

namespace cmwatch::dialect {
namespace {

Parsed parse(std::string_view message) {
  const bool is_server = contains(message, "rtrs_server");
  const auto text = after(message, "rtrs_");
  Statement rtrs{.program = is_server ? "rtrs_server" : "rtrs_client",
                 .side = is_server ? Side::passive : Side::active,
                 .instance = word_after(text, "<", ">")};
  if (!rtrs.instance.empty()) rtrs = rtrs.noting("logged for ", rtrs.instance);
  if (const auto status = number_after(after(text, "Connect rejected"), ": status")) {
    return rtrs.attempt(Outcome::rejected, *status);
  }
  if (const auto rest = after(text, "CM error (CM event:"); !rest.empty()) {
    return rtrs.cm_event(cm_event_named(until_any(rest, ",")), number_after(rest, "err:").value_or(0));
  }
  if (const auto event = number_after(text, "CM error event")) return rtrs.cm_event(to_enum<CmEvent>(*event), 0);
  if (const auto error = number_after(text, "Failed to resolve address, err:")) {
    return rtrs.attempt(Outcome::addr_error, *error);
  }
  if (contains(text, "HB missed max reached")) return rtrs.says(Sign::connection_timed_out);
  if (const auto status = completion_in(after(text, "failed: "))) return rtrs.completion(*status);
  return std::nullopt;
}

}  // namespace

const Dialect kRtrs{.speaker = Speaker::consumer, .parse = parse, .keywords = "rtrs_", .openings = "rtrs_"};

}  // namespace cmwatch::dialect
