// The NVMe-oF target: nvme/target/rdma.c.
#include "probes/dialects/dialects.h"
#include "probes/dialects/words.h"

namespace cmwatch::dialect {
namespace {

constexpr std::string_view kQueueAdvice =
    "compare the queue's size with the device's limits (`ibv_devinfo -v`), and check free memory";

Parsed parse(std::string_view message) {
  const auto text = after(message, "nvmet_rdma: ");
  const Statement nvmet{.program = "nvmet_rdma", .side = Side::passive};
  const auto no_queue = [&](int error) {
    return nvmet.says(Sign::attempt_lacked_resources, error).advising(kQueueAdvice);
  };
  if (contains(text, "failed to create")) {
    if (const auto error = number_after(text, "ret=")) return no_queue(*error);
  }
  if (const auto error = number_after(text, "creating RDMA queue failed (")) return no_queue(*error).as(Role::closing);
  if (contains(text, "rejecting connect request")) {
    return nvmet.rejected(RejectReason::consumer_defined).as(Role::closing);
  }
  if (const auto words = after(text, "Connection rejected:"); !words.empty()) {
    return nvmet.rejected(reject_reason_named(words));
  }
  if (contains(text, "failed to connect queue")) return nvmet.says(Sign::attempt_unclear).as(Role::closing);
  if (const auto error = number_after(text, "rdma_accept failed (error code =")) {
    return nvmet.attempt(Outcome::connect_error, *error);
  }
  if (const auto status = number_after(after(text, "failed with status "), "(")) return nvmet.completion(*status);
  if (const auto event = async_event_in(after(text, "received IB QP event"))) return nvmet.async_event(*event);
  return std::nullopt;
}

}  // namespace

const Dialect kNvmet{
    .speaker = Speaker::consumer, .parse = parse, .keywords = "nvmet_rdma: ", .openings = "nvmet_rdma: "};

}  // namespace cmwatch::dialect
