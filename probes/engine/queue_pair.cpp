#include "probes/engine/queue_pair.h"

#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <mutex>

#include "probes/common/files.h"
#include "probes/common/procfs.h"
#include "probes/engine/system.h"
#include "probes/events/text.h"

namespace cmwatch::engine {
namespace {

// The capability counts only in the first user namespace, which maps every id.
bool may_exceed_locked_limit() {
  static const bool kInFirstNamespace = read_line("/proc/self/uid_map").ends_with(" 4294967295");
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets{};
  return kInFirstNamespace && syscall(SYS_capget, &header, sets.data()) == 0 &&
         (sets[0].effective & CAP_TO_MASK(CAP_IPC_LOCK)) != 0;
}

// RHEL 8's Soft-RoCE panics when a registration fails, so the kernel's check of the limit is made here first.
ibv_mr* register_buffers(ibv_pd* domain, std::vector<char>& buffers) {
  static std::mutex mutex;
  std::unique_lock lock(mutex, std::defer_lock);
  if (rlimit limit{};
      getrlimit(RLIMIT_MEMLOCK, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY && !may_exceed_locked_limit()) {
    lock.lock();
    const std::string status = read_file("/proc/self/status").value_or({});
    const auto pinned = 1024 * leading_number<std::uint64_t>(trim(status_field(status, "VmPin"))).value_or(0);
    const auto page = static_cast<std::uint64_t>(getpagesize());
    const std::uint64_t pages =
        (reinterpret_cast<std::uintptr_t>(buffers.data()) % page + buffers.size() - 1) / page + 1;
    if (const std::uint64_t needed = pinned + pages * page; needed > limit.rlim_cur) {
      throw_errno("cannot register message buffers: that takes " + format_size(static_cast<std::int64_t>(needed)) +
                      " of locked memory, and `ulimit -l` is " + format_size(static_cast<std::int64_t>(limit.rlim_cur)),
                  ENOMEM);
    }
  }
  return require(ibv_reg_mr(domain, buffers.data(), buffers.size(), IBV_ACCESS_LOCAL_WRITE),
                 "cannot register message buffers (see `ulimit -l`)");
}

}  // namespace

QueuePair::QueuePair(std::shared_ptr<Device> device, std::uint64_t serial, InlineSizes sizes, std::uint32_t depth)
    : device_(std::move(device)),
      sizes_(sizes),
      depth_(depth),
      buffers_(std::size_t{depth} * (sizes.send + sizes.receive)),
      region_(register_buffers(device_->protection_domain(), buffers_)),
      cq_(require(
          ibv_create_cq(device_->context(), static_cast<int>(2 * depth), as_context(serial), device_->completions(), 0),
          "cannot create a completion queue")) {
  ibv_qp_init_attr attributes{};
  attributes.qp_context = as_context(serial);
  attributes.send_cq = attributes.recv_cq = cq_.get();
  attributes.cap.max_send_wr = attributes.cap.max_recv_wr = depth;
  attributes.cap.max_send_sge = attributes.cap.max_recv_sge = 1;
  attributes.qp_type = IBV_QPT_RC;
  attributes.sq_sig_all = 1;
  qp_.reset(require(ibv_create_qp(device_->protection_domain(), &attributes), "cannot create a queue pair"));
}

void QueuePair::move_to(rdma_cm_id* id, ibv_qp_state state) {
  ibv_qp_attr attributes{};
  attributes.qp_state = state;
  int mask = 0;
  if (rdma_init_qp_attr(id, &attributes, &mask) != 0) {
    throw_errno("cannot get the connection's attributes", errno == EINVAL ? ECONNABORTED : errno);
  }
  // The peer may ask for more reads in flight than this device allows.
  const ibv_device_attr& limits = device_->limits();
  attributes.max_dest_rd_atomic = std::min<int>(attributes.max_dest_rd_atomic, limits.max_qp_rd_atom);
  attributes.max_rd_atomic = std::min<int>(attributes.max_rd_atomic, limits.max_qp_init_rd_atom);
  if (const int error = ibv_modify_qp(native(), &attributes, mask)) throw_errno("cannot change the QP's state", error);
}

void QueuePair::prepare(rdma_cm_id* id) {
  move_to(id, IBV_QPS_INIT);
  for (std::uint32_t slot = 0; slot < depth_; ++slot) {
    if (const int error = post_receive(slot)) throw_errno("cannot post a receive", error);
  }
}

void QueuePair::activate(rdma_cm_id* id) {
  // INIT again, because the access flags are known only now.
  for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) move_to(id, state);
}

void QueuePair::shut_down() noexcept {
  ibv_qp_attr attributes{};
  attributes.qp_state = device_->context()->device->transport_type == IBV_TRANSPORT_IWARP ? IBV_QPS_SQD : IBV_QPS_ERR;
  ibv_modify_qp(native(), &attributes, IBV_QP_STATE);
}

int QueuePair::post_receive(std::uint32_t slot) {
  ibv_sge piece{reinterpret_cast<std::uintptr_t>(receive_buffer(slot)), sizes_.receive, region_->lkey};
  ibv_recv_wr request{.wr_id = slot, .next = nullptr, .sg_list = &piece, .num_sge = 1};
  ibv_recv_wr* refused = nullptr;
  return ibv_post_recv(native(), &request, &refused);
}

int QueuePair::send(std::string_view message) {
  char* buffer = send_buffer(next_send_slot_);
  std::copy(message.begin(), message.end(), buffer);
  ibv_sge piece{reinterpret_cast<std::uintptr_t>(buffer), static_cast<std::uint32_t>(message.size()), region_->lkey};
  ibv_send_wr request{};
  request.wr_id = depth_;  // past the receive slots; a failed completion has no opcode to go by
  request.sg_list = &piece;
  request.num_sge = message.empty() ? 0 : 1;
  request.opcode = IBV_WR_SEND;
  ibv_send_wr* refused = nullptr;
  if (const int error = ibv_post_send(native(), &request, &refused)) return error;
  next_send_slot_ = (next_send_slot_ + 1) % depth_;
  ++sends_in_flight_;
  return 0;
}

QueuePair::Completions QueuePair::collect() {
  // One poll of the queue's whole size takes all that came before the request; what comes later notifies.
  ibv_req_notify_cq(cq_.get(), 0);
  std::vector<ibv_wc> batch(std::size_t{2} * depth_);
  batch.resize(std::max(0, ibv_poll_cq(cq_.get(), static_cast<int>(batch.size()), batch.data())));
  Completions result;
  for (const ibv_wc& completion : batch) {
    if (completion.status != IBV_WC_WR_FLUSH_ERR && result.error == IBV_WC_SUCCESS) result.error = completion.status;
    if (completion.wr_id == depth_) {
      --sends_in_flight_;
    } else if (completion.status == IBV_WC_SUCCESS) {
      result.messages.emplace_back(receive_buffer(completion.wr_id), completion.byte_len);
      if (post_receive(static_cast<std::uint32_t>(completion.wr_id)) != 0) result.error = IBV_WC_GENERAL_ERR;
    }
  }
  return result;
}

}  // namespace cmwatch::engine
