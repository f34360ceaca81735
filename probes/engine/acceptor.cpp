#include "probes/engine/acceptor.h"

#include "probes/engine/core.h"
#include "probes/engine/link.h"
#include "probes/engine/system.h"

namespace cmwatch::engine {

void Acceptor::listen(const std::string& host, std::uint16_t port, int backlog) {
  const bool has_ipv6 = static_cast<bool>(UniqueFd(socket(AF_INET6, SOCK_DGRAM | SOCK_CLOEXEC, 0)));
  const char* const everywhere = has_ipv6 ? "::" : "0.0.0.0";
  const sockaddr_storage address = look_up(host.empty() ? everywhere : host, port).front();
  const std::lock_guard lock(mutex_);
  create_id();
  int one_family_only = 0;
  if (host.empty()) rdma_set_option(id_, RDMA_OPTION_ID, RDMA_OPTION_ID_AFONLY, &one_family_only, sizeof(int));
  bind(address);
  trace_.describe(id_);
  if (id_->verbs != nullptr) device_ = core_->devices().open(id_->verbs);
  if (const int error = timed(Call::listen, [&] { return rdma_listen(id_, backlog); })) {
    throw_errno(std::string("cannot listen on ") + trace_.label().source.data(), error);
  }
  trace_.listening();
}

void Acceptor::bind(sockaddr_storage address) {
  const int error = timed(Call::bind_addr, [&] { return rdma_bind_addr(id_, as_sockaddr(address)); });
  if (error == 0) return;
  AddressText text{};
  format_address(as_sockaddr(address), text);
  const std::string doing = std::string("cannot listen on ") + text.data();
  // The kernel gives this errno too when the port is taken and either side is a wildcard.
  if (error == EADDRNOTAVAIL && is_wildcard(text.data())) throw_errno(doing, EADDRINUSE);
  if (error == EADDRNOTAVAIL) throw_errno(doing + " (no RDMA device has that address, or the port is taken)", error);
  throw_errno(error == ENODEV ? doing + " (no RDMA device has that address)" : doing, error);
}

void Acceptor::on_cm_event(const rdma_cm_event& event) {
  if (event.event == RDMA_CM_EVENT_CONNECT_REQUEST) {
    core_->deliver({.type = EventType::request, .id = serial_, .request = Connection(Link::adopt(core_, event))});
    return;
  }
  const std::lock_guard lock(mutex_);
  if (id_ == nullptr || event.event != RDMA_CM_EVENT_DEVICE_REMOVAL) return;
  trace_.on_event(id_, event.event, event.status);
  device_removed();
}

void Acceptor::device_removed() {
  release_id();
  core_->forget(serial_);
  Event event = removal_event(EventType::failed);
  event.id = serial_;
  core_->deliver(std::move(event));
}

void Acceptor::close() {
  const std::lock_guard lock(mutex_);
  release_id();
  core_->forget(serial_);
}

}  // namespace cmwatch::engine
