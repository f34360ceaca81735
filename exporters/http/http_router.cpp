#include "exporters/http/http_router.h"

#include <zlib.h>

#include <algorithm>
#include <new>

#include "probes/common/handle.h"
#include "probes/events/text.h"

namespace cmwatch {
namespace {

constexpr const char* kOurEncoding = "Cmwatch-Encoding";
constexpr std::size_t kWorthCompressing = 1024;

// At zlib's fastest level, since pages are made afresh for each request. Throws std::bad_alloc if zlib fails.
std::string gzip(std::string text) {
  constexpr int kGzipWrapper = 16;
  constexpr int kMemoryLevel = 8;
  z_stream zlib{};
  if (deflateInit2(&zlib, Z_BEST_SPEED, Z_DEFLATED, MAX_WBITS + kGzipWrapper, kMemoryLevel, Z_DEFAULT_STRATEGY) != Z_OK)
    throw std::bad_alloc();
  const Handle<z_stream, deflateEnd> deflater(&zlib);
  zlib.next_in = reinterpret_cast<Bytef*>(text.data());
  zlib.avail_in = static_cast<uInt>(text.size());
  std::string packed;
  for (int status = Z_OK; status != Z_STREAM_END;) {
    constexpr uInt kBlock = 64 * 1024;
    packed.resize(zlib.total_out + kBlock);
    zlib.next_out = reinterpret_cast<Bytef*>(packed.data()) + zlib.total_out;
    zlib.avail_out = kBlock;
    status = deflate(&zlib, Z_FINISH);
    if (status != Z_OK && status != Z_STREAM_END) throw std::bad_alloc();
  }
  packed.resize(zlib.total_out);
  return packed;
}

// Ranges would multiply the page. httplib compresses at slow settings, so it must not learn what the client accepts.
void simplify(httplib::Request& request) {
  request.ranges.clear();
  const bool accepts_gzip = contains(request.get_header_value("Accept-Encoding"), "gzip");
  request.headers.erase("Accept-Encoding");
  request.headers.erase(kOurEncoding);
  if (accepts_gzip) request.set_header(kOurEncoding, "gzip");
}

HttpRequest convert(const httplib::Request& request) {
  HttpRequest converted{.parameters = request.params};
  for (const auto& [name, value] : request.headers) converted.headers.emplace(lower_case(name), value);
  return converted;
}

}  // namespace

HttpRouter::HttpRouter(BasicAuth::Users users, std::vector<HttpRoute> routes)
    : auth_(std::move(users)), routes_(std::move(routes)) {
  // Answering before routing means that no request body is ever read.
  set_pre_routing_handler([this](const httplib::Request& request, httplib::Response& response) {
    HttpReply reply = reply_to(request, response);
    const bool compress = request.has_header(kOurEncoding) && reply.body.size() >= kWorthCompressing;
    if (compress) response.set_header("Content-Encoding", "gzip");
    response.set_header("Content-Type", reply.content_type);
    response.status = reply.status;
    response.body = compress ? gzip(std::move(reply.body)) : std::move(reply.body);
    return HandlerResponse::Handled;
  });
}

void HttpRouter::serve_one_request(HttpConnection& connection) {
  bool closed = false;
  const auto arrived = [&connection](httplib::Request& request) {
    connection.request_arrived();
    simplify(request);
  };
  // Later releases of httplib also take both ends' addresses, which we have no use for.
  [&](auto& router) {
    if constexpr (requires { router.process_request(connection, true, closed, arrived); }) {
      router.process_request(connection, /*close_connection=*/true, closed, arrived);
    } else {
      router.process_request(connection, "", 0, "", 0, /*close_connection=*/true, closed, arrived);
    }
  }(*this);
}

HttpReply HttpRouter::reply_to(const httplib::Request& request, httplib::Response& response) {
  if (request.method != "GET" && request.method != "HEAD") {
    response.set_header("Allow", "GET, HEAD");
    return {405, "only GET and HEAD are served\n"};
  }
  const auto route = std::ranges::find(routes_, request.path, &HttpRoute::path);
  if (route == routes_.end()) return {request.path == "/" ? 200 : 404, list_routes()};
  if (route->needs_password && !auth_.allows(request.get_header_value("Authorization"))) {
    response.set_header("WWW-Authenticate", R"(Basic realm="cmwatch")");
    return {401, "a user name and password are required\n"};
  }
  return route->answer(convert(request));
}

std::string HttpRouter::list_routes() const {
  std::string text = "cmwatch serves";
  for (const HttpRoute& route : routes_) {
    text += (&route == &routes_.front() ? " " : &route == &routes_.back() ? " and " : ", ") + route.path;
  }
  return text + "\n";
}

}  // namespace cmwatch
