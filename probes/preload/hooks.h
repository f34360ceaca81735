// The boundary between the shim, which every process loads, and the probe, which the shim loads at the first CM call.
#pragma once

#include <rdma/rdma_cma.h>

// X(name, symbol version, parameters, arguments). Each returns 0, or -1 with errno.
// clang-format off
#define CMWATCH_CM_FUNCTIONS(X) \
  X(rdma_accept, "RDMACM_1.0", (rdma_cm_id* id, rdma_conn_param* conn_param), (id, conn_param)) \
  X(rdma_ack_cm_event, "RDMACM_1.0", (rdma_cm_event* event), (event)) \
  X(rdma_bind_addr, "RDMACM_1.0", (rdma_cm_id* id, sockaddr* addr), (id, addr)) \
  X(rdma_connect, "RDMACM_1.0", (rdma_cm_id* id, rdma_conn_param* conn_param), (id, conn_param)) \
  X(rdma_create_ep, "RDMACM_1.0", (rdma_cm_id** id, rdma_addrinfo* res, ibv_pd* pd, ibv_qp_init_attr* qp_init_attr), \
    (id, res, pd, qp_init_attr)) \
  X(rdma_create_id, "RDMACM_1.0", (rdma_event_channel* channel, rdma_cm_id** id, void* context, rdma_port_space ps), \
    (channel, id, context, ps)) \
  X(rdma_create_qp, "RDMACM_1.0", (rdma_cm_id* id, ibv_pd* pd, ibv_qp_init_attr* qp_init_attr), \
    (id, pd, qp_init_attr)) \
  X(rdma_create_qp_ex, "RDMACM_1.0", (rdma_cm_id* id, ibv_qp_init_attr_ex* qp_init_attr), (id, qp_init_attr)) \
  X(rdma_destroy_id, "RDMACM_1.0", (rdma_cm_id* id), (id)) \
  X(rdma_disconnect, "RDMACM_1.0", (rdma_cm_id* id), (id)) \
  X(rdma_establish, "RDMACM_1.2", (rdma_cm_id* id), (id)) \
  X(rdma_get_cm_event, "RDMACM_1.0", (rdma_event_channel* channel, rdma_cm_event** event), (channel, event)) \
  X(rdma_get_request, "RDMACM_1.0", (rdma_cm_id* listen, rdma_cm_id** id), (listen, id)) \
  X(rdma_join_multicast, "RDMACM_1.0", (rdma_cm_id* id, sockaddr* addr, void* context), (id, addr, context)) \
  X(rdma_join_multicast_ex, "RDMACM_1.1", (rdma_cm_id* id, rdma_cm_join_mc_attr_ex* mc_join_attr, void* context), \
    (id, mc_join_attr, context)) \
  X(rdma_listen, "RDMACM_1.0", (rdma_cm_id* id, int backlog), (id, backlog)) \
  X(rdma_migrate_id, "RDMACM_1.0", (rdma_cm_id* id, rdma_event_channel* channel), (id, channel)) \
  X(rdma_reject, "RDMACM_1.0", (rdma_cm_id* id, const void* private_data, uint8_t private_data_len), \
    (id, private_data, private_data_len)) \
  X(rdma_reject_ece, "RDMACM_1.3", (rdma_cm_id* id, const void* private_data, uint8_t private_data_len), \
    (id, private_data, private_data_len)) \
  X(rdma_resolve_addr, "RDMACM_1.0", (rdma_cm_id* id, sockaddr* src_addr, sockaddr* dst_addr, int timeout_ms), \
    (id, src_addr, dst_addr, timeout_ms)) \
  X(rdma_resolve_route, "RDMACM_1.0", (rdma_cm_id* id, int timeout_ms), (id, timeout_ms))
// clang-format on

#define CMWATCH_UNWRAP(...) __VA_ARGS__

namespace cmwatch::preload {

// Each hook makes the real call, which it is given, exactly once.
struct Hooks {
  // NOLINTNEXTLINE(bugprone-macro-parentheses)
#define CMWATCH_HOOK(name, version, parameters, arguments) int (*name)(decltype(&::name), CMWATCH_UNWRAP parameters);
  CMWATCH_CM_FUNCTIONS(CMWATCH_HOOK)
#undef CMWATCH_HOOK
  void (*rdma_destroy_ep)(decltype(&::rdma_destroy_ep), rdma_cm_id* id);
  // These only look.
  void (*async_event_read)(ibv_context* context, const ibv_async_event* event);
  bool (*guards_descriptor)(int fd);
};

}  // namespace cmwatch::preload

extern "C" __attribute__((visibility("default"))) const cmwatch::preload::Hooks cmwatch_preload_hooks_1;
