#include "agent/prober/probe_query.h"

#include <netdb.h>

#include <algorithm>

#include "probes/common/handle.h"
#include "probes/events/text.h"

namespace cmwatch::prober {
namespace {

constexpr std::array<std::string_view, 4> kParameters{"target", "module", "source", "debug"};
constexpr std::size_t kLongestName = 253;
// Two packets each, so seven probes in eight meet a loss of 1%.
constexpr std::size_t kRounds = 100;
constexpr double kDefaultScrapeSeconds = 10;
// For the reply to reach Prometheus before it gives up.
constexpr double kMarginSeconds = 0.5;

[[noreturn]] void refuse(std::string_view what, std::string_view expected, std::string_view found) {
  throw UsageError(std::string(what) + ": expected " + std::string(expected) + ", found \"" + printable(found) + "\"");
}

std::string value_of(const HttpRequest::Fields& fields, const std::string& key) {
  if (fields.count(key) > 1) throw UsageError(key + ": given twice; keep one");
  const auto found = fields.find(key);
  return found == fields.end() ? "" : found->second;
}

template <typename Number>
std::optional<Number> whole_text_as(std::string_view text) {
  Number value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc{} && end == text.data() + text.size() ? std::optional(value) : std::nullopt;
}

bool could_be_host(std::string_view text) {
  const auto allowed = [](unsigned char c) { return std::isalnum(c) != 0 || contains(".-_:%", std::string(1, c)); };
  return !text.empty() && text.size() <= kLongestName && std::ranges::all_of(text, allowed);
}

// AF_UNSPEC for what is not a numeric address.
int family_of(const std::string& text) {
  addrinfo hints{};
  hints.ai_flags = AI_NUMERICHOST;
  addrinfo* first = nullptr;
  if (!could_be_host(text) || getaddrinfo(text.c_str(), nullptr, &hints, &first) != 0) return AF_UNSPEC;
  return Handle<addrinfo, freeaddrinfo>(first)->ai_family;
}

void read_target(const std::string& target, Probe& probe) {
  std::string_view rest = target;
  const bool bracketed = target.starts_with('[') && contains(target, "]");
  if (bracketed) {
    probe.host = take_until(rest, ']').substr(1);
  } else {
    probe.host = std::ranges::count(target, ':') == 1 ? until_any(rest, ":") : rest;
    rest.remove_prefix(probe.host.size());
  }
  const bool ipv6 = bracketed || contains(probe.host, ":");
  if (!could_be_host(probe.host) || (ipv6 && family_of(probe.host) != AF_INET6) || !(rest.empty() || rest[0] == ':')) {
    refuse("target", "HOST, HOST:PORT or [IPV6]:PORT", target);
  }
  if (rest.empty()) return;
  probe.port = whole_text_as<std::uint16_t>(rest.substr(1)).value_or(0);
  if (probe.port == 0) refuse("target", "a port from 1 to 65535", rest.substr(1));
}

Module read_module(const std::string& text) {
  if (text == "reach") return Module::reach;
  if (text == "connect") return Module::connect;
  if (text != "echo" && !text.empty()) refuse("module", "reach, connect or echo", text);
  return Module::echo;
}

Nanos read_timeout(const std::string& header) {
  const double scrape = header.empty() ? kDefaultScrapeSeconds : whole_text_as<double>(header).value_or(0);
  if (!(scrape > 0)) refuse("X-Prometheus-Scrape-Timeout-Seconds", "a positive number", header);
  const double nanoseconds = std::max(scrape - kMarginSeconds, scrape / 2) * kSecond;
  return static_cast<Nanos>(std::clamp<double>(nanoseconds, kMillisecond, kLongestProbe));
}

}  // namespace

ProbeQuery parse_query(const HttpRequest& request) {
  for (const auto& [key, value] : request.parameters) {
    if (std::ranges::count(kParameters, key) == 0) refuse("unknown parameter", "target, module, source or debug", key);
  }
  const std::string debug = value_of(request.parameters, "debug");
  if (!debug.empty() && debug != "true" && debug != "false") refuse("debug", "true or false", debug);
  ProbeQuery query{.debug = debug == "true"};
  Probe& probe = query.probe;
  read_target(value_of(request.parameters, "target"), probe);
  probe.module = read_module(value_of(request.parameters, "module"));
  probe.rounds = kRounds;
  probe.source = value_of(request.parameters, "source");
  if (!probe.source.empty() && family_of(probe.source) == AF_UNSPEC) refuse("source", "an IP address", probe.source);
  probe.timeout = read_timeout(value_of(request.headers, "x-prometheus-scrape-timeout-seconds"));
  return query;
}

Result<std::string> choose_address(const Probe& probe, const std::vector<Network>& allowed) {
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* first = nullptr;
  if (const int error = getaddrinfo(probe.host.c_str(), nullptr, &hints, &first); error != 0) {
    return Error{"cannot resolve \"" + probe.host + "\": " + gai_strerror(error)};
  }
  const Handle<addrinfo, freeaddrinfo> addresses(first);
  const int family = family_of(probe.source);
  std::string problem = "source: " + probe.source + " and the target " + probe.host + " are of different IP versions";
  for (const addrinfo* entry = first; entry != nullptr; entry = entry->ai_next) {
    if (family != AF_UNSPEC && entry->ai_family != family) continue;
    std::array<char, NI_MAXHOST> text{};
    getnameinfo(entry->ai_addr, entry->ai_addrlen, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
    const auto has_it = [entry](const Network& network) { return network.contains(*entry->ai_addr); };
    if (std::ranges::any_of(allowed, has_it)) return std::string(text.data());
    problem = "target: " + std::string(text.data()) + " is in none of the networks of prober.allow";
  }
  throw UsageError(problem);
}

}  // namespace cmwatch::prober
