// Registrations, and creations of QPs and CQs, that fail. Each probe is on one command's own handler, since one on
// the system call would fire for every move of every QP.
#include "probes/signals/kprobe_arguments.h"
#include "probes/signals/signal.h"

namespace cmwatch::signals {
namespace {

template <VerbsCall kCall>
void returned(const Fields& fields, Hit& hit) {
  hit.event.payload = VerbsFailed{kCall, -fields.int32({"error"})};
}

// These two have no error, and stay inside the probe.
void opened(const Fields& /*fields*/, Hit& hit) { hit.event.payload = VerbsFailed{VerbsCall::open_device}; }
void pinning(const Fields& fields, Hit& hit) {
  hit.event.payload =
      VerbsFailed{.call = VerbsCall::reg_mr, .asked = static_cast<std::int64_t>(fields.uint64({"size"}) & INT64_MAX)};
}

// Healthy programs meet EINVAL and EOPNOTSUPP when they probe for features. These are ENOMEM, EFAULT and EPERM.
template <VerbsCall kCall>
Signal handler(const char* name, const char* function) {
  return {.module = "ib_uverbs",
          .name = name,
          .read = returned<kCall>,
          .optional = true,
          .names_thread = true,
          .ability = kCall == VerbsCall::reg_mr ? ability::kVerbsFailures : 0,
          .filter = "error == -12 || error == -14 || error == -1",
          .probe_type = "r256",
          .function = function,
          .arguments = {"error=$retval:s32"}};
}

Signal pin(const char* name, const char* function, const char* module = "ib_uverbs") {
  return {.module = module,
          .name = name,
          .read = pinning,
          .optional = true,
          .names_thread = true,
          .function = function,
          .arguments = {"size=" + argument(3) + ":u64"}};
}

}  // namespace

// Which of the alternatives a kernel has, and a library uses, depends on their releases.
std::span<const Signal> verbs_signals() {
  static const std::vector<Signal> signals{
      handler<VerbsCall::reg_mr>("cmwatch_reg_mr", "ib_uverbs_reg_mr"),
      handler<VerbsCall::reg_mr>("cmwatch_reg_mr_method", "ib_uverbs_handler_UVERBS_METHOD_REG_MR"),
      handler<VerbsCall::create_cq>("cmwatch_create_cq", "ib_uverbs_create_cq"),
      handler<VerbsCall::create_cq>("cmwatch_create_cq_ex", "ib_uverbs_ex_create_cq"),
      handler<VerbsCall::create_cq>("cmwatch_create_cq_method", "ib_uverbs_handler_UVERBS_METHOD_CQ_CREATE"),
      handler<VerbsCall::create_qp>("cmwatch_create_qp", "ib_uverbs_create_qp"),
      handler<VerbsCall::create_qp>("cmwatch_create_qp_ex", "ib_uverbs_ex_create_qp"),
      handler<VerbsCall::create_qp>("cmwatch_create_qp_method", "ib_uverbs_handler_UVERBS_METHOD_QP_CREATE"),
      pin("cmwatch_pin", "ib_umem_get"),
      pin("cmwatch_pin_peer", "ib_umem_get_peer"),
      pin("cmwatch_pin_va", "__ib_umem_get_va", "ib_core"),
      {.module = "ib_uverbs",
       .name = "cmwatch_open",
       .read = opened,
       .optional = true,
       .names_thread = true,
       .function = "ib_uverbs_open"},
  };
  return signals;
}

}  // namespace cmwatch::signals
