// Accepting is ours, because httplib's queue of connections has no bound.
#include "exporters/http/http_server.h"

#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <csignal>
#include <list>
#include <thread>

#include "exporters/http/http_router.h"
#include "probes/events/address.h"
#include "probes/events/text.h"

namespace cmwatch {
namespace {

constexpr int kBacklog = 128;
constexpr std::chrono::milliseconds kAcceptRetry{100};
constexpr std::chrono::milliseconds kRoomCheckPeriod{20};

void set_option(int socket, int level, int option, int value) {
  setsockopt(socket, level, option, &value, sizeof value);
}

// No SO_REUSEPORT: with it, a second agent would silently take half of the scrapes.
Result<UniqueFd> listen_on(const std::string& host, int port) {
  const auto service = std::to_string(port);
  const auto doing = "cannot listen on " + printable(join_host_port(host, service));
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
  if (failure == EADDRINUSE) error.message += "; stop the program that has this port, or choose another with --listen";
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
  return join_host_port(host.data(), port.data());
}

// A connection and its thread. Destroying it hangs up.
class Client {
 public:
  Client(UniqueFd socket, SSL_CTX* tls, HttpRouter& router, std::condition_variable& left)
      : socket_(std::move(socket)), connection_(socket_.get(), tls), thread_([this, &router, &left] {
          serve(router);
          done_ = true;
          left.notify_one();
        }) {}
  ~Client() { hang_up(); }

  bool done() const { return done_; }
  HttpConnection::Clock::time_point slow_from() const { return connection_.slow_from(); }
  void hang_up() { shutdown(socket_.get(), SHUT_RDWR); }

 private:
  void serve(HttpRouter& router) noexcept {
    try {
      router.serve_one_request(connection_);
      connection_.finish();
    } catch (const std::exception&) {
      hang_up();  // one failed request must not end the process
    }
  }

  UniqueFd socket_;
  HttpConnection connection_;
  std::atomic<bool> done_ = false;
  std::jthread thread_;
};

}  // namespace

class HttpServer::Impl {
 public:
  Impl(UniqueFd listener, TlsContext tls, HttpOptions options)
      : listener_(std::move(listener)), tls_(std::move(tls)), options_(std::move(options)) {}

  std::string url() const { return (tls_ ? "https://" : "http://") + local_address(listener_.get()) + "/metrics"; }

  void start(std::vector<HttpRoute> routes) {
    router_ = std::make_unique<HttpRouter>(options_.users, std::move(routes));
    acceptor_ = std::jthread([this](const std::stop_token& stop) { accept_until(stop); });
  }

 private:
  void accept_until(const std::stop_token& stop) {
    // The process's signals belong to its main thread, and OpenSSL's writes raise SIGPIPE. Clients inherit the mask.
    sigset_t every_signal;
    sigfillset(&every_signal);
    pthread_sigmask(SIG_BLOCK, &every_signal, nullptr);

    const std::stop_callback wake(stop, [this] { shutdown(listener_.get(), SHUT_RDWR); });
    std::list<Client> clients;
    while (!stop.stop_requested()) {
      pollfd watched{listener_.get(), POLLIN, 0};
      const int ready = poll(&watched, 1, clients.empty() ? -1 : 1000);
      clients.remove_if([](const Client& client) { return client.done(); });
      if (ready <= 0 || stop.stop_requested()) continue;
      if (clients.size() >= options_.max_connections) {
        make_room(clients);
      } else if (!accept_one(clients)) {
        std::this_thread::sleep_for(kAcceptRetry);
      }
    }
  }

  // Slow clients give way, so that they cannot keep a scrape out. Prompt ones are waited for, however many come.
  void make_room(std::list<Client>& clients) {
    Client& slowest = *std::ranges::min_element(clients, {}, &Client::slow_from);
    if (slowest.slow_from() <= HttpConnection::Clock::now()) slowest.hang_up();
    // Only this thread takes the lock: a missed wake-up costs one period.
    std::unique_lock lock(waiting_);
    client_left_.wait_for(lock, kRoomCheckPeriod, [&] { return std::ranges::any_of(clients, &Client::done); });
  }

  // False when descriptors, threads or memory have run out.
  bool accept_one(std::list<Client>& clients) {
    UniqueFd socket{accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK)};
    if (!socket) return errno == EAGAIN || errno == ECONNABORTED;
    set_option(socket.get(), IPPROTO_TCP, TCP_NODELAY, 1);
    try {
      clients.emplace_back(std::move(socket), tls_.get(), *router_, client_left_);
    } catch (const std::exception&) {
      return false;
    }
    return true;
  }

  UniqueFd listener_;
  TlsContext tls_;
  HttpOptions options_;
  std::unique_ptr<HttpRouter> router_;
  std::mutex waiting_;
  std::condition_variable client_left_;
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
  return HttpServer(std::make_unique<Impl>(std::move(*listener), std::move(tls), options));
}

HttpServer::HttpServer(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
HttpServer::HttpServer(HttpServer&&) noexcept = default;
HttpServer::~HttpServer() = default;

std::string HttpServer::url() const { return impl_->url(); }
void HttpServer::start(std::vector<HttpRoute> routes) { impl_->start(std::move(routes)); }

HttpReply metrics_reply(std::string page) {
  return {.body = std::move(page), .content_type = "text/plain; version=0.0.4; charset=utf-8"};
}

HttpRoute metrics_route(std::function<std::string()> page) {
  return {"/metrics", true, [page = std::move(page)](const HttpRequest&) { return metrics_reply(page()); }};
}

HttpRoute check_route(std::string path, std::function<bool()> passes, std::string problem) {
  return {std::move(path), false, [passes = std::move(passes), problem = std::move(problem)](const HttpRequest&) {
            return passes() ? HttpReply{200, "ok\n"} : HttpReply{503, problem + "\n"};
          }};
}

}  // namespace cmwatch
