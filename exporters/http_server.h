// The agent's listener: /metrics, /healthz and /readyz, with limits on size, time and connections.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "probes/common/result.h"

namespace cmwatch {

struct HttpOptions {
  std::string host = "127.0.0.1";  // empty: every address of both families
  int port = 10987;                // 0: any free port
  std::string tls_certificate{};   // PEM files; both or neither
  std::string tls_key{};
  std::map<std::string, std::string> users{};  // name to crypt(3) hash; guards /metrics
};

// Called on the server's threads.
struct HttpHandlers {
  std::function<std::string()> metrics;
  std::function<bool()> healthy;
  std::function<bool()> ready;
};

class HttpServer {
 public:
  // Binds and reads the key, and starts no thread, so that the caller can drop root next.
  static Result<HttpServer> bind(const HttpOptions& options);
  HttpServer(HttpServer&&) noexcept;
  HttpServer& operator=(HttpServer&&) = delete;
  ~HttpServer();

  std::string url() const;  // "http://127.0.0.1:10987/metrics"
  void start(HttpHandlers handlers);

 private:
  class Impl;
  explicit HttpServer(std::unique_ptr<Impl> impl);

  std::unique_ptr<Impl> impl_;
};

}  // namespace cmwatch
