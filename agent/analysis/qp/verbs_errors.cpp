#include "agent/analysis/qp/verbs_errors.h"

#include <cerrno>

#include "probes/events/status.h"

namespace cmwatch {
namespace {

using F = FactKind;

constexpr int kAnyError = -1;

struct CallRow {
  VerbsCall call;
  int error;
  VerbsMeaning meaning;
};

// The first row that fits.
// clang-format off
constexpr CallRow kCallRows[] = {
  {VerbsCall::reg_mr, ENOMEM, {F::memlock_reached, "memlock", "no more memory may be locked"}},
  {VerbsCall::reg_mr, EPERM, {F::memlock_reached, "memlock", "no memory may be locked"}},
  {VerbsCall::reg_mr, EFAULT, {F::memory_unpinnable, "gpu_memory", "the pages cannot be pinned"}},
  {VerbsCall::reg_mr, kAnyError, {F::no_resources, "no_resources", "the memory was refused",
    "check `ulimit -l` in the job; if the memory is a GPU's, check that nvidia_peermem is loaded or that DMA-BUF is used"}},
  {VerbsCall::create_qp, EPERM, {F::memlock_reached, "memlock", "no memory may be locked"}},
  {VerbsCall::create_qp, EOPNOTSUPP, {F::no_resources, "no_resources", "the device or its provider lacks that kind of queue",
    "check that the program supports this adapter and this release of rdma-core; EFA has no RC QPs"}},
  {VerbsCall::create_qp, EINVAL, {F::no_resources, "no_resources", "the device refuses that type or those sizes",
    "check that the adapter has that type of queue (EFA has no RC), and compare the sizes with `ibv_devinfo -v`"}},
  {VerbsCall::open_device, ENOMEM, kDeviceLimit},
  {VerbsCall::open_device, kAnyError, {F::device_unusable, "no_device", "the device cannot be opened"}},
  {VerbsCall::get_device_list, kAnyError, {F::device_unusable, "no_device", "no device is listed"}},
  {VerbsCall::query_gid, kAnyError, {F::gid_unusable, "bad_gid", "the GID entry cannot be read"}},
  {VerbsCall::modify_qp, ENODATA, {F::gid_unusable, "bad_gid", "this host's GID entry is empty"}},
  {VerbsCall::modify_qp, ENODEV, {F::gid_unusable, "bad_gid", "the GID or the device is of another network namespace",
    "choose a GID index whose interface is in the job's own network namespace: `cmwatch doctor` inside it lists them"}},
  {VerbsCall::modify_qp, ETIMEDOUT, {F::device_symptom, "setup", "ARP or neighbour discovery got no answer",
    "check that the job uses the right GID index on both hosts, and that this address answers (`ip neigh`)"}},
  {VerbsCall::modify_qp, ENETUNREACH, {F::device_symptom, "setup", "no route leads from the QP's own GID to the peer's",
    "check the job's GID index, and `ip route get` from that GID's address"}},
  {VerbsCall::modify_qp, EINVAL, {F::device_symptom, "setup", "the device refuses the path", "check the job's port, GID index, P_Key and MTU settings, and the order of its moves"}},
  {VerbsCall::modify_qp, kAnyError, {F::device_symptom, "setup", "", "check the job's device and GID index against `cmwatch doctor`, and read the kernel log for the driver's error"}},
};
// clang-format on

constexpr std::string_view kPacketsArrived =
    "packets did arrive, so compare `active_mtu` in `ibv_devinfo` on both hosts, then check memory registration and "
    "PCIe ACS";

}  // namespace

VerbsMeaning explain_call(VerbsCall call, int error) {
  if (call == VerbsCall::create_ah) call = VerbsCall::modify_qp;
  if (call == VerbsCall::create_cq || call == VerbsCall::create_srq) call = VerbsCall::create_qp;
  for (const CallRow& row : kCallRows) {
    if (row.call == call && (row.error == kAnyError || row.error == error || -row.error == error)) return row.meaning;
  }
  return {F::no_resources, "no_resources", ""};
}

VerbsMeaning explain_completion(int status) {
  switch (to_enum<WcStatus>(status).value_or(WcStatus::general_err)) {
    case WcStatus::loc_prot_err:
      return {F::local_protection, "local_protection", "this host's buffer is not validly registered"};
    case WcStatus::wr_flush_err:
      return {F::flushed, "flushed", "the QP had already failed, and the log has no first error"};
    case WcStatus::rem_access_err:
      return {F::remote_access, "remote_access", "the peer refused the key or the range"};
    case WcStatus::retry_exc_err:
      return {F::retries_exceeded, "retry_exceeded", "no acknowledgement came"};
    case WcStatus::rnr_retry_exc_err:
      return {F::not_ready, "rnr_retry_exceeded", "the peer had no receive posted"};
    case WcStatus::loc_len_err:
      return {F::qp_broke, "other", "a message did not fit its buffer or the MTU", kPacketsArrived};
    case WcStatus::rem_inv_req_err:
      return {F::qp_broke, "other", "the peer found the request invalid", kPacketsArrived};
    case WcStatus::rem_op_err:
      return {F::qp_broke, "other", "the peer could not carry the request out", kPacketsArrived};
    default:
      return {F::qp_broke, "other", "a work request failed"};
  }
}

FactKind fact_of_failed_move(const VerbsMeaning& meaning, int status, FactKind otherwise) {
  if (meaning.fact == F::gid_unusable) return meaning.fact;
  return status == -ETIMEDOUT ? F::no_neighbour : means_no_route(status) ? F::no_route : otherwise;
}

FactKind fact_of_failed_qp(FactKind kind, const Subject& subject) {
  return kind == F::retries_exceeded && subject.stays_on_host() ? F::peer_symptom : kind;
}

}  // namespace cmwatch
