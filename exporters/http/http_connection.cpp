#include "exporters/http/http_connection.h"

#include <openssl/err.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>

namespace cmwatch {
namespace {

// These run from the accept and from the reply's first byte, so a client gains nothing by trickling.
constexpr std::chrono::seconds kRequestTime{5};
constexpr std::chrono::seconds kReplyTime{30};
constexpr std::chrono::milliseconds kPromptRequest{500};
constexpr std::chrono::seconds kPromptReply{2};
constexpr std::chrono::milliseconds kLingerTime{500};
constexpr std::size_t kMaxRequestBytes = std::size_t{16} * 1024;
constexpr std::size_t kMaxWriteBytes = std::size_t{1} << 20;

Error tls_error(const std::string& doing) {
  const auto code = ERR_peek_error();
  ERR_clear_error();
  if (ERR_SYSTEM_ERROR(code)) return errno_error(doing, ERR_GET_REASON(code));
  const char* reason = ERR_reason_error_string(code);
  return {doing + ": " + (reason != nullptr ? reason : "unknown error") +
          "; it takes a PEM certificate and its unencrypted PEM key"};
}

}  // namespace

Result<TlsContext> load_tls_context(const std::string& certificate, const std::string& key) {
  if (certificate.empty() || key.empty()) return Error{"TLS needs both a certificate and a key"};
  TlsContext context{SSL_CTX_new(TLS_server_method())};
  if (!context) return tls_error("cannot set up TLS");
  SSL_CTX_set_min_proto_version(context.get(), TLS1_2_VERSION);
  SSL_CTX_set_options(context.get(), SSL_OP_NO_COMPRESSION | SSL_OP_NO_RENEGOTIATION);
  SSL_CTX_set_session_cache_mode(context.get(), SSL_SESS_CACHE_OFF);
  // Without this, an encrypted key prompts on the terminal.
  SSL_CTX_set_default_passwd_cb(context.get(), [](char*, int, int, void*) { return -1; });
  if (SSL_CTX_use_certificate_chain_file(context.get(), certificate.c_str()) != 1) {
    return tls_error("cannot use the TLS certificate " + certificate);
  }
  if (SSL_CTX_use_PrivateKey_file(context.get(), key.c_str(), SSL_FILETYPE_PEM) != 1 ||
      SSL_CTX_check_private_key(context.get()) != 1) {
    return tls_error("cannot use the TLS key " + key);
  }
  return context;
}

HttpConnection::HttpConnection(int socket, SSL_CTX* tls) : socket_(socket), slow_from_(accepted_ + kPromptRequest) {
  if (tls == nullptr) return;
  tls_.reset(SSL_new(tls));
  if (!tls_ || SSL_set_fd(tls_.get(), socket) != 1) throw std::bad_alloc();
  SSL_set_accept_state(tls_.get());  // the first read does the handshake
}

bool HttpConnection::wait_for(short events, Clock::time_point deadline) const {
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now()).count();
  pollfd watched{socket_, events, 0};
  return left > 0 && poll(&watched, 1, static_cast<int>(left)) > 0;
}

bool HttpConnection::wait_to_retry(int result, short events, Clock::time_point deadline) const {
  if (!tls_) return result < 0 && errno == EAGAIN && wait_for(events, deadline);
  const int why = SSL_get_error(tls_.get(), result);
  if (why == SSL_ERROR_WANT_READ) return wait_for(POLLIN, deadline);
  return why == SSL_ERROR_WANT_WRITE && wait_for(POLLOUT, deadline);
}

bool HttpConnection::fill_buffer() {
  while (received_ < kMaxRequestBytes) {
    const int count = tls_ ? SSL_read(tls_.get(), buffer_.data(), static_cast<int>(buffer_.size()))
                           : static_cast<int>(recv(socket_, buffer_.data(), buffer_.size(), 0));
    if (count > 0) {
      unread_ = {buffer_.data(), static_cast<std::size_t>(count)};
      received_ += unread_.size();
      return true;
    }
    if (!wait_to_retry(count, POLLIN, accepted_ + kRequestTime)) break;
  }
  return false;
}

ssize_t HttpConnection::read(char* bytes, std::size_t size) {
  if (unread_.empty() && !fill_buffer()) return -1;
  const auto count = unread_.copy(bytes, size);
  unread_.remove_prefix(count);
  return static_cast<ssize_t>(count);
}

ssize_t HttpConnection::write(const char* bytes, std::size_t size) {
  if (!reply_began_) reply_began_ = Clock::now();
  slow_from_ = *reply_began_ + kPromptReply;
  for (std::size_t sent = 0; sent < size;) {
    const auto part = std::min(size - sent, kMaxWriteBytes);
    const int count = tls_ ? SSL_write(tls_.get(), bytes + sent, static_cast<int>(part))
                           : static_cast<int>(send(socket_, bytes + sent, part, MSG_NOSIGNAL));
    if (count > 0) {
      sent += static_cast<std::size_t>(count);
    } else if (!wait_to_retry(count, POLLOUT, *reply_began_ + kReplyTime)) {
      return -1;
    }
  }
  return static_cast<ssize_t>(size);
}

void HttpConnection::finish() {
  if (tls_ && SSL_is_init_finished(tls_.get()) == 1) SSL_shutdown(tls_.get());
  shutdown(socket_, SHUT_WR);
  const auto deadline = Clock::now() + kLingerTime;
  while (wait_for(POLLIN, deadline) && recv(socket_, buffer_.data(), buffer_.size(), 0) > 0) {
  }
}

}  // namespace cmwatch
