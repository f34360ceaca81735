// Plain librdmacm steps, each checked.
#pragma once

#include <arpa/inet.h>
#include <rdma/rdma_cma.h>

#include <cstring>

#include "tests/lab/programs/scenario.h"

namespace raw_cm {

inline sockaddr_in address_of(const scenario::Target& target) {
  sockaddr_in address{};
  address.sin_family = AF_INET;
  address.sin_port = htons(target.port);
  CHECK(inet_pton(AF_INET, target.address.c_str(), &address.sin_addr) == 1);
  return address;
}

inline sockaddr_storage any_address_of(const scenario::Target& target) {
  sockaddr_storage address{};
  sockaddr_in6 six{};
  if (inet_pton(AF_INET6, target.address.c_str(), &six.sin6_addr) == 1) {
    six.sin6_family = AF_INET6;
    six.sin6_port = htons(target.port);
    std::memcpy(&address, &six, sizeof six);
  } else {
    const sockaddr_in four = address_of(target);
    std::memcpy(&address, &four, sizeof four);
  }
  return address;
}

inline rdma_event_channel* new_channel() {
  rdma_event_channel* channel = rdma_create_event_channel();
  CHECK(channel != nullptr);
  return channel;
}

inline rdma_cm_id* new_id(rdma_event_channel* channel, rdma_port_space space = RDMA_PS_TCP) {
  rdma_cm_id* id = nullptr;
  CHECK(rdma_create_id(channel, &id, nullptr, space) == 0);
  return id;
}

// Fetches and acknowledges the next event, and returns its id.
inline rdma_cm_id* expect(rdma_event_channel* channel, rdma_cm_event_type type) {
  rdma_cm_event* event = nullptr;
  CHECK(rdma_get_cm_event(channel, &event) == 0);
  CHECK(event->event == type);
  rdma_cm_id* id = event->id;
  rdma_ack_cm_event(event);
  return id;
}

inline rdma_cm_id* resolving(rdma_event_channel* channel, const scenario::Target& target,
                             rdma_port_space space = RDMA_PS_TCP) {
  rdma_cm_id* id = new_id(channel, space);
  sockaddr_storage address = any_address_of(target);
  CHECK(rdma_resolve_addr(id, nullptr, reinterpret_cast<sockaddr*>(&address), 5000) == 0);
  return id;
}

inline rdma_cm_id* resolved(rdma_event_channel* channel, const scenario::Target& target,
                            rdma_port_space space = RDMA_PS_TCP) {
  rdma_cm_id* id = resolving(channel, target, space);
  expect(channel, RDMA_CM_EVENT_ADDR_RESOLVED);
  CHECK(rdma_resolve_route(id, 5000) == 0);
  expect(channel, RDMA_CM_EVENT_ROUTE_RESOLVED);
  return id;
}

inline rdma_cm_id* listening(rdma_event_channel* channel, const scenario::Target& target,
                             rdma_port_space space = RDMA_PS_TCP) {
  rdma_cm_id* id = new_id(channel, space);
  sockaddr_storage address = any_address_of(target);
  CHECK(rdma_bind_addr(id, reinterpret_cast<sockaddr*>(&address)) == 0);
  CHECK(rdma_listen(id, 16) == 0);
  return id;
}

inline int create_qp(rdma_cm_id* id, std::uint32_t depth = 4) {
  ibv_qp_init_attr attributes{};
  attributes.cap = {depth, depth, 1, 1, 0};
  attributes.qp_type = IBV_QPT_RC;
  return rdma_create_qp(id, nullptr, &attributes);
}

inline rdma_cm_id* connecting(rdma_event_channel* channel, const scenario::Target& target) {
  rdma_cm_id* id = resolved(channel, target);
  CHECK(create_qp(id) == 0);
  CHECK(rdma_connect(id, nullptr) == 0);
  return id;
}

inline void destroy(rdma_cm_id* id) {
  if (id->qp != nullptr) rdma_destroy_qp(id);
  CHECK(rdma_destroy_id(id) == 0);
}

// The QP raises SQ_DRAINED at its next send.
inline void start_draining(ibv_qp* qp) {
  ibv_qp_attr attributes{};
  attributes.qp_state = IBV_QPS_SQD;
  attributes.en_sqd_async_notify = 1;
  CHECK(ibv_modify_qp(qp, &attributes, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY) == 0);
}

}  // namespace raw_cm
