// The state machine behind a Connection. link_setup.cpp takes it to established, and link.cpp from there on.
#pragma once

#include "probes/engine/endpoint.h"

namespace cmwatch::engine {

inline constexpr int kMaxCmRetries = 15;

class Link : public Endpoint {
 public:
  using Endpoint::Endpoint;

  // The passive end of a CONNECT_REQUEST.
  static std::shared_ptr<Link> adopt(const std::shared_ptr<Core>& core, const rdma_cm_event& request);
  void connect(const std::optional<sockaddr_storage>& source, std::vector<sockaddr_storage> addresses,
               const Settings& settings, const Budget& budget);
  void accept(const Settings& settings);
  void reject(std::string_view private_data);
  bool send(std::string_view message);
  void disconnect(bool linger);
  void close() override;
  ConnectionInfo info() const;
  ibv_qp* native_qp() const;

  void on_cm_event(const rdma_cm_event& event) override;
  void on_completions();
  void on_async_event(AsyncEvent event);
  void on_deadline(Nanos now);

 private:
  enum class State : std::uint8_t { resolving, requested, handshake, established, draining, disconnecting, closed };

  void resolve_address();
  void resolve_route();
  void send_request();
  void confirm_reply();
  void become_established();
  void advance(const rdma_cm_event& event);
  void refuse(std::string_view private_data);
  void create_queue_pair();
  void agree_inline_sizes();
  void apply_retry_budget();
  rdma_conn_param parameters(const std::string& private_data) const;
  std::string outgoing_private_data() const;
  // Ends this attempt, and starts another if that may help.
  void attempt_failed(Outcome outcome, int status, std::string peer_data = {});
  void failed_locally(const std::system_error& error);

  bool connected() const { return state_ >= State::established && state_ != State::closed; }
  void collect_completions();
  void break_off(Event why);
  void send_disconnect();
  void peer_disconnected(int status);
  void device_removed() override;
  void set_deadline(Nanos at);
  void deliver(Event event);
  void finish();
  void finish(Event last);

  State state_ = State::resolving;
  Side side_ = Side::active;
  Settings settings_;
  Budget budget_;
  std::optional<sockaddr_storage> source_;
  std::vector<sockaddr_storage> addresses_;  // the first is being tried
  Nanos give_up_at_ = 0;                     // 0: when the kernel does
  Nanos deadline_ = 0;
  std::vector<std::uint32_t> stale_qp_numbers_;  // one for each retry
  std::string peer_private_data_;
  InlineSizes agreed_{0, 0};
  bool writer_waits_ = false;
  std::optional<Event> broken_;  // why we are disconnecting, if nobody asked for it
};

}  // namespace cmwatch::engine
