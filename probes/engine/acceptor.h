// The listening id behind a Listener.
#pragma once

#include "probes/engine/endpoint.h"

namespace cmwatch::engine {

class Acceptor : public Endpoint {
 public:
  using Endpoint::Endpoint;

  void listen(const std::string& host, std::uint16_t port, int backlog);
  void on_cm_event(const rdma_cm_event& event) override;
  void close() override;

 private:
  void bind(sockaddr_storage address);
  void device_removed() override;
};

}  // namespace cmwatch::engine
