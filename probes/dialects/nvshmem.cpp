// NVSHMEM (src/modules/transport), which names no host and no process.
#include <cerrno>

#include "probes/dialects/dialects.h"
#include "probes/dialects/words.h"

namespace cmwatch::dialect {
namespace {

constexpr int kLastOwnStatus = 7;

// "non-zero status: 7" is NVSHMEM's own code, which each caller up the stack prints. A higher one is the call's errno.
Parsed parse(std::string_view text) {
  if (!contains_any(text, {"nvshmem", "/transport/ib"})) return std::nullopt;
  const Statement nvshmem{.program = "nvshmem"};
  if (contains(text, "nvidia_peermem detected"))
    return nvshmem.failed(VerbsCall::reg_mr, -EFAULT).noting("no peer-memory module is loaded");
  auto failure = read_verbs(nvshmem, text);
  if (!failure) return contains(text, "non-zero status: ") ? Parsed(nvshmem.as(Role::sequel)) : std::nullopt;
  if (const int status = number_after(text, "non-zero status:").value_or(0);
      status > kLastOwnStatus && failure->status == 0 && failure->call != VerbsCall::unknown)
    failure = nvshmem.failed(failure->call, -status);
  failure->is_guess = failure->status == 0;
  if (failure->sign == Sign::transition_failed && failure->status != -ETIMEDOUT) {
    failure->advice =
        "check NVSHMEM_IB_GID_INDEX and NVSHMEM_HCA_LIST; on RoCE, NVSHMEM 3.4.5 passes an uninitialised rate, so "
        "patch or update it";
  }
  return failure;
}

}  // namespace

const Dialect kNvshmem{Speaker::job, parse, "NULL value |non-zero status: |peermem detected"};

}  // namespace cmwatch::dialect
