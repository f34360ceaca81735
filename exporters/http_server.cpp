// httplib parses and answers. Accepting is ours, because httplib's queue of connections has no bound.
#include "exporters/http_server.h"

#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <atomic>
#include <csignal>
#include <list>
#include <thread>

#include "exporters/basic_auth.h"
#include "exporters/gzip.h"
#include "exporters/http_connection.h"
#include "probes/events/text.h"

namespace cmwatch {
namespace {

constexpr std::size_t kMaxConnections = 32;
constexpr int kBacklog = 128;
constexpr std::chrono::milliseconds kAcceptRetry{100};

std::string host_and_port(const std::string& host, const std::string& port) {
  return (contains(host, ":") ? "[" + host + "]" : host) + ":" + port;
}

void set_option(int socket, int level, int option, int value) {
  setsockopt(socket, level, option, &value, sizeof value);
}

// No SO_REUSEPORT: with it, a second agent would silently take half of the scrapes.
Result<UniqueFd> listen_on(const std::string& host, int port) {
  const auto service = std::to_string(port);
  const auto doing = "cannot listen on " + printable(host_and_port(host, service));
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* first = nullptr;
  if (const int code = getaddrinfo(host.c_str(), service.c_str(), &hints, &first); code != 0) {
    return Error{doing + ": " + gai_strerror(code)};
  }
  const Handle<addrinfo, freeaddrinfo> addresses{first};

  int failure = 0;
  for (const auto* address = first; address != nullptr && failure != EADDRINUSE; address = address->ai_next) {
    UniqueFd listener{socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)};
    if (listener) {
      set_option(listener.get(), SOL_SOCKET, SO_REUSEADDR, 1);
      if (address->ai_family == AF_INET6) set_option(listener.get(), IPPROTO_IPV6, IPV6_V6ONLY, 0);
      if (bind(listener.get(), address->ai_addr, address->ai_addrlen) == 0 && listen(listener.get(), kBacklog) == 0) {
        return listener;
      }
    }
    failure = errno;
  }
  auto error = errno_error(doing, failure);
  if (failure == EADDRINUSE) error.message += "; stop the agent that has this port, or choose another with --listen";
  return error;
}

Result<UniqueFd> listen_everywhere(int port) {
  auto both_families = listen_on("::", port);
  if (both_families || both_families.error().code != EAFNOSUPPORT) return both_families;
  return listen_on("0.0.0.0", port);
}

std::string local_address(int socket) {
  sockaddr_storage storage{};
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof storage;
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  getsockname(socket, address, &size);
  getnameinfo(address, size, host.data(), host.size(), port.data(), port.size(), NI_NUMERICHOST | NI_NUMERICSERV);
  return host_and_port(host.data(), port.data());
}

class Responder : httplib::Server {
 public:
  Responder(BasicAuth::Users users, HttpHandlers handlers) : auth_(std::move(users)), handlers_(std::move(handlers)) {
    // Answering before routing means that no request body is ever read.
    set_pre_routing_handler([this](const httplib::Request& request, httplib::Response& response) {
      answer(request, response);
      return HandlerResponse::Handled;
    });
  }

  void serve_one_request(HttpConnection& connection) {
    bool closed = false;
    process_request(connection, /*close_connection=*/true, closed, simplify);
  }

 private:
  static constexpr const char* kOurEncoding = "Cmwatch-Encoding";

  // Ranges would multiply the page. httplib compresses at slow settings, so it must not learn what the client accepts.
  static void simplify(httplib::Request& request) {
    request.ranges.clear();
    const bool accepts_gzip = contains(request.get_header_value("Accept-Encoding"), "gzip");
    request.headers.erase("Accept-Encoding");
    request.headers.erase(kOurEncoding);
    if (accepts_gzip) request.set_header(kOurEncoding, "gzip");
  }

  static void reply(httplib::Response& response, int status, const char* text) {
    response.status = status;
    response.set_content(text, "text/plain; charset=utf-8");
  }

  void answer(const httplib::Request& request, httplib::Response& response) {
    if (request.method != "GET" && request.method != "HEAD") {
      response.set_header("Allow", "GET, HEAD");
      reply(response, 405, "only GET and HEAD are served\n");
    } else if (request.path == "/metrics") {
      answer_metrics(request, response);
    } else if (request.path == "/healthz") {
      handlers_.healthy() ? reply(response, 200, "ok\n") : reply(response, 503, "not healthy\n");
    } else if (request.path == "/readyz") {
      handlers_.ready() ? reply(response, 200, "ok\n") : reply(response, 503, "not ready\n");
    } else {
      reply(response, request.path == "/" ? 200 : 404, "cmwatch serves /metrics, /healthz and /readyz\n");
    }
  }

  void answer_metrics(const httplib::Request& request, httplib::Response& response) {
    if (!auth_.allows(request.get_header_value("Authorization"))) {
      response.set_header("WWW-Authenticate", R"(Basic realm="cmwatch")");
      return reply(response, 401, "a user name and password are required\n");
    }
    response.body = handlers_.metrics();
    if (request.has_header(kOurEncoding)) {
      response.body = gzip(response.body);
      response.set_header("Content-Encoding", "gzip");
    }
    response.set_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8");
    response.status = 200;
  }

  BasicAuth auth_;
  HttpHandlers handlers_;
};

// A connection and its thread. Destroying it hangs up.
class Client {
 public:
  Client(UniqueFd socket, SSL_CTX* tls, Responder& responder)
      : socket_(std::move(socket)), thread_([this, tls, &responder] { serve(tls, responder); }) {}
  ~Client() { shutdown(socket_.get(), SHUT_RDWR); }

  bool done() const { return done_; }

 private:
  void serve(SSL_CTX* tls, Responder& responder) noexcept {
    try {
      HttpConnection connection(socket_.get(), tls);
      responder.serve_one_request(connection);
      connection.finish();
    } catch (const std::exception&) {
      shutdown(socket_.get(), SHUT_RDWR);  // one failed request must not end the agent
    }
    done_ = true;
  }

  UniqueFd socket_;
  std::atomic<bool> done_ = false;
  std::jthread thread_;
};

}  // namespace

class HttpServer::Impl {
 public:
  Impl(UniqueFd listener, TlsContext tls, BasicAuth::Users users)
      : listener_(std::move(listener)), tls_(std::move(tls)), users_(std::move(users)) {}

  std::string url() const { return (tls_ ? "https://" : "http://") + local_address(listener_.get()) + "/metrics"; }

  void start(HttpHandlers handlers) {
    responder_ = std::make_unique<Responder>(std::move(users_), std::move(handlers));
    acceptor_ = std::jthread([this](const std::stop_token& stop) { accept_until(stop); });
  }

 private:
  void accept_until(const std::stop_token& stop) {
    // The agent's signals belong to its main thread, and OpenSSL's writes raise SIGPIPE. Clients inherit the mask.
    sigset_t every_signal;
    sigfillset(&every_signal);
    pthread_sigmask(SIG_BLOCK, &every_signal, nullptr);

    const std::stop_callback wake(stop, [this] { shutdown(listener_.get(), SHUT_RDWR); });
    std::list<Client> clients;
    while (!stop.stop_requested()) {
      pollfd watched{listener_.get(), POLLIN, 0};
      const int ready = poll(&watched, 1, clients.empty() ? -1 : 1000);
      clients.remove_if([](const Client& client) { return client.done(); });
      if (ready > 0 && !accept_one(clients) && !stop.stop_requested()) std::this_thread::sleep_for(kAcceptRetry);
    }
  }

  // False when descriptors or threads have run out.
  bool accept_one(std::list<Client>& clients) {
    UniqueFd socket{accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK)};
    if (!socket) return errno == EAGAIN || errno == ECONNABORTED;
    set_option(socket.get(), IPPROTO_TCP, TCP_NODELAY, 1);
    // The oldest gives way, so that slow clients cannot keep a scrape out.
    if (clients.size() == kMaxConnections) clients.pop_front();
    try {
      clients.emplace_back(std::move(socket), tls_.get(), *responder_);
    } catch (const std::system_error&) {
      return false;
    }
    return true;
  }

  UniqueFd listener_;
  TlsContext tls_;
  BasicAuth::Users users_;
  std::unique_ptr<Responder> responder_;
  std::jthread acceptor_;
};

Result<HttpServer> HttpServer::bind(const HttpOptions& options) {
  if (auto checked = BasicAuth::check_users(options.users); !checked) return checked.error();
  TlsContext tls;
  if (!options.tls_certificate.empty() || !options.tls_key.empty()) {
    auto loaded = load_tls_context(options.tls_certificate, options.tls_key);
    if (!loaded) return loaded.error();
    tls = std::move(*loaded);
  }
  auto listener = options.host.empty() ? listen_everywhere(options.port) : listen_on(options.host, options.port);
  if (!listener) return listener.error();
  return HttpServer(std::make_unique<Impl>(std::move(*listener), std::move(tls), options.users));
}

HttpServer::HttpServer(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
HttpServer::HttpServer(HttpServer&&) noexcept = default;
HttpServer::~HttpServer() = default;

std::string HttpServer::url() const { return impl_->url(); }
void HttpServer::start(HttpHandlers handlers) { impl_->start(std::move(handlers)); }

}  // namespace cmwatch
