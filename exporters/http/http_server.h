// A listener that serves a table of routes, with limits on size, time and connections. Alone, cpp-httplib bounds
// neither a request's total time nor its headers. libmicrohttpd 0.9.75 never cuts off a client that trickles its
// request.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "probes/common/result.h"

namespace cmwatch {

struct HttpOptions {
  std::string host = "127.0.0.1";  // empty: every address of both families
  int port = 10987;                // 0: any free port
  std::string tls_certificate{};   // PEM files; both or neither
  std::string tls_key{};
  std::map<std::string, std::string> users{};  // name to crypt(3) hash; guards the routes that ask for it
  std::size_t max_connections = 64;
};

struct HttpRequest {
  using Fields = std::multimap<std::string, std::string>;

  Fields parameters{};  // of the query, decoded
  Fields headers{};     // by lower-case name
};

struct HttpReply {
  int status = 200;
  std::string body{};
  const char* content_type = "text/plain; charset=utf-8";
};

struct HttpRoute {
  std::string path;
  bool needs_password = true;
  std::function<HttpReply(const HttpRequest&)> answer;  // called on the connection's own thread
};

// A page in Prometheus's text format.
HttpReply metrics_reply(std::string page);
HttpRoute metrics_route(std::function<std::string()> page);
// Needs no password, and answers 200, or 503 with `problem`.
HttpRoute check_route(std::string path, std::function<bool()> passes, std::string problem);

class HttpServer {
 public:
  // Binds and reads the key, and starts no thread, so that the caller can drop root next.
  static Result<HttpServer> bind(const HttpOptions& options);
  HttpServer(HttpServer&&) noexcept;
  HttpServer& operator=(HttpServer&&) = delete;
  ~HttpServer();

  std::string url() const;  // "http://127.0.0.1:10987/metrics"
  void start(std::vector<HttpRoute> routes);

 private:
  class Impl;
  explicit HttpServer(std::unique_ptr<Impl> impl);

  std::unique_ptr<Impl> impl_;
};

}  // namespace cmwatch
