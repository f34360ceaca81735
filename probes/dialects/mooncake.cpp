// Mooncake's transfer engine: rdma_transport/worker_pool.cpp and rdma_endpoint.cpp.
#include "probes/dialects/dialects.h"
#include "probes/dialects/words.h"

namespace cmwatch::dialect {
namespace {

Parsed parse(std::string_view message) {
  const Statement mooncake{.program = "mooncake"};
  if (const auto text = after(message, "Process failed for slice"); !text.empty()) {
    const auto status = completion_in(text);
    if (!status) return mooncake.as(Role::unclear);
    const Statement failure = mooncake.completion(*status)
                                  .on(word_after(text, "local_nic: "))
                                  .to_endpoint(word_after(text, "peer_nic: ", "@, "));
    const auto peers_device = word_after(after(text, "peer_nic: "), "@");
    if (*status != completion::kRetryExceeded || peers_device.empty() || peers_device == failure.device) return failure;
    return failure.noting("the peer's device is ", peers_device)
        .advising(
            "the two adapters have different numbers, so their rails may not be connected: test that pair against an "
            "equal one, "
            "and if only it fails, name the NICs and set MC_MS_AUTO_DISC=0; otherwise check the peer and the path");
  }
  if (const auto text = after(message, "Received context async event"); !text.empty()) {
    const auto event = async_event_in(text);
    return event ? mooncake.async_event(*event).on(word_after(text, "for context ")) : mooncake.as(Role::unclear);
  }
  if (const auto text = after(message, "] Failed to modify QP to "); !text.empty()) {
    return mooncake.failed(VerbsCall::modify_qp, errno_in(text))
        .to_endpoint(word_after(text, " peer=", "@, "))
        .on(word_after(after(text, " local="), "@"));
  }
  if (contains(message, "rdma_context.cpp:")) return read_verbs(mooncake, message);
  // It says so of its own NIC whichever end is at fault.
  if (contains(message, "errors found in local RNIC")) {
    return mooncake.as(Role::sequel).noting("Mooncake stopped using this NIC");
  }
  return std::nullopt;
}

}  // namespace

const Dialect kMooncake{Speaker::job, parse, "failed for slice|context async event|modify QP to |] Failed to ",
                        "local RNIC"};

}  // namespace cmwatch::dialect
