// Answers one request from a table of routes: the method, the password and compression. httplib parses and writes.
#pragma once

#include "exporters/http/basic_auth.h"
#include "exporters/http/http_connection.h"
#include "exporters/http/http_server.h"

namespace cmwatch {

class HttpRouter : httplib::Server {
 public:
  HttpRouter(BasicAuth::Users users, std::vector<HttpRoute> routes);

  // May be called on many threads at once.
  void serve_one_request(HttpConnection& connection);

 private:
  HttpReply reply_to(const httplib::Request& request, httplib::Response& response);
  std::string list_routes() const;

  BasicAuth auth_;
  const std::vector<HttpRoute> routes_;
};

}  // namespace cmwatch
