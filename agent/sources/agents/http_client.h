// Many HTTP requests at once, each with a deadline and a cap on its answer.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "probes/events/event.h"

namespace cmwatch {

enum class Server : std::uint8_t { agent, prometheus, kubernetes };

struct HttpCall {
  std::string url;
  std::string credentials{};  // NAME:PASSWORD
  std::string ca_file{};      // the only authority, but for Prometheus
  const char* method = "GET";
  std::vector<std::string> headers{};
  std::string body{};
  Nanos patience = 6 * kSecond;
  Server server = Server::agent;
};

inline constexpr const char* kDefaultCredentials = "/etc/cmwatch/credentials";

struct HttpAnswer {
  std::string body{};
  std::string problem{};        // empty if the status was 2xx
  bool host_is_silent = false;  // not even its kernel answered
};

// No redirect is followed and no proxy is used, so credentials go only where the URL says.
void call_all(std::span<const HttpCall> calls, const std::function<void(std::size_t, HttpAnswer)>& answered);
HttpAnswer call(const HttpCall& one);

}  // namespace cmwatch
