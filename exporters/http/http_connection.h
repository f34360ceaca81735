// One accepted socket as an httplib stream, plain or TLS. httplib's own streams bound each read and write, but
// neither a request's total time nor its number of headers.
#pragma once

#include <httplib.h>
#include <openssl/ssl.h>

#include <array>
#include <atomic>
#include <chrono>
#include <optional>
#include <string>

#include "probes/common/handle.h"
#include "probes/common/result.h"

namespace cmwatch {

using TlsContext = Handle<SSL_CTX, SSL_CTX_free>;

Result<TlsContext> load_tls_context(const std::string& certificate, const std::string& key);

class HttpConnection final : public httplib::Stream {
 public:
  using Clock = std::chrono::steady_clock;

  // Borrows a non-blocking socket. `tls` may be null.
  HttpConnection(int socket, SSL_CTX* tls);

  // When the client counts as slow, to send its request or to take the reply. Any thread may ask.
  Clock::time_point slow_from() const { return slow_from_; }
  // From here to the first write, the client waits for us.
  void request_arrived() { slow_from_ = Clock::time_point::max(); }
  // Ends the reply. Closing with unread input would send a reset, which can overtake the reply.
  void finish();

  bool is_readable() const override { return true; }
  bool is_writable() const override { return true; }
  ssize_t read(char* bytes, std::size_t size) override;
  ssize_t write(const char* bytes, std::size_t size) override;
  void get_remote_ip_and_port(std::string& /*ip*/, int& /*port*/) const override {}
  void get_local_ip_and_port(std::string& /*ip*/, int& /*port*/) const override {}
  socket_t socket() const override { return socket_; }

 private:
  bool wait_for(short events, Clock::time_point deadline) const;
  bool wait_to_retry(int result, short events, Clock::time_point deadline) const;
  bool fill_buffer();

  int socket_;
  Handle<SSL, SSL_free> tls_;
  Clock::time_point accepted_ = Clock::now();
  std::optional<Clock::time_point> reply_began_;
  std::atomic<Clock::time_point> slow_from_;
  std::array<char, 2048> buffer_{};
  std::string_view unread_;
  std::size_t received_ = 0;
};

}  // namespace cmwatch
