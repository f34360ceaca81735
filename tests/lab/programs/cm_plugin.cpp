// The only part of plugin_host that links librdmacm. It makes one synchronous connection to itself.
#include <thread>

#include "tests/lab/programs/raw_cm.h"

namespace {

rdma_cm_id* endpoint(const char* address, const char* port, int flags) {
  rdma_addrinfo hints{};
  hints.ai_flags = flags;
  hints.ai_port_space = RDMA_PS_TCP;
  rdma_addrinfo* found = nullptr;
  CHECK(rdma_getaddrinfo(address, port, &hints, &found) == 0);
  ibv_qp_init_attr attributes{};
  attributes.cap = {1, 1, 1, 1, 0};
  rdma_cm_id* id = nullptr;
  CHECK(rdma_create_ep(&id, found, nullptr, &attributes) == 0);
  rdma_freeaddrinfo(found);
  return id;
}

}  // namespace

extern "C" void connect_to_self(const char* address, const char* port) {
  rdma_cm_id* listener = endpoint(address, port, RAI_PASSIVE);
  CHECK(rdma_listen(listener, 1) == 0);
  std::thread server([listener] {
    rdma_cm_id* id = nullptr;
    CHECK(rdma_get_request(listener, &id) == 0 && rdma_accept(id, nullptr) == 0 && rdma_disconnect(id) == 0);
    rdma_destroy_ep(id);
  });
  rdma_cm_id* client = endpoint(address, port, 0);
  CHECK(rdma_connect(client, nullptr) == 0 && rdma_disconnect(client) == 0);
  server.join();
  rdma_destroy_ep(client);
  rdma_destroy_ep(listener);
}
