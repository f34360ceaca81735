#include "agent/sources/agents/http_client.h"

#include <curl/curl.h>

#include <map>
#include <system_error>

#include "probes/common/files.h"
#include "probes/common/handle.h"
#include "probes/events/text.h"

namespace cmwatch {
namespace {

constexpr std::size_t kMaxAtOnce = 256;
constexpr std::size_t kLargestAnswer = std::size_t{24} << 20U;
// Of the answers under way. Past it, those that are large give way.
constexpr std::size_t kLargestInAll = std::size_t{192} << 20U;
constexpr long kConnectMs = 3500;  // a neighbour that does not answer is given up after 3 s
// The portable package's libcurl is Debian's, and looks only where Debian has them.
constexpr const char* kRedHatAuthorities = "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem";

struct Transfer {
  std::size_t index = 0;
  std::size_t* in_all = nullptr;
  HttpAnswer answer{};
  Handle<curl_slist, curl_slist_free_all> headers{};
  Handle<CURL, curl_easy_cleanup> easy{};
};

std::size_t take(char* bytes, std::size_t /*one*/, std::size_t size, void* context) noexcept {
  Transfer& transfer = *static_cast<Transfer*>(context);
  std::string& body = transfer.answer.body;
  if (body.size() + size > (*transfer.in_all > kLargestInAll ? kLargestAnswer / 8 : kLargestAnswer)) return 0;
  try {
    body.append(bytes, size);
  } catch (const std::bad_alloc&) {
    return 0;
  }
  *transfer.in_all += size;
  return size;
}

bool lacks_tls(const HttpCall& call) { return !call.ca_file.empty() && !call.url.starts_with("https:"); }

void set_up(Transfer& transfer, const HttpCall& call) {
  CURL* easy = transfer.easy.get();
  for (const std::string& header : call.headers)
    transfer.headers.reset(curl_slist_append(transfer.headers.release(), header.c_str()));
  curl_easy_setopt(easy, CURLOPT_URL, call.url.c_str());
  curl_easy_setopt(easy, CURLOPT_PROTOCOLS_STR, "http,https");
  curl_easy_setopt(easy, CURLOPT_PROXY, "");
  curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(easy, CURLOPT_FORBID_REUSE, 1L);
  curl_easy_setopt(easy, CURLOPT_ACCEPT_ENCODING, "gzip");
  curl_easy_setopt(easy, CURLOPT_CONNECTTIMEOUT_MS, kConnectMs);
  curl_easy_setopt(easy, CURLOPT_TIMEOUT_MS, static_cast<long>(call.patience / kMillisecond));
  curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, take);
  curl_easy_setopt(easy, CURLOPT_WRITEDATA, &transfer);
  curl_easy_setopt(easy, CURLOPT_HTTPHEADER, transfer.headers.get());
  curl_easy_setopt(easy, CURLOPT_CUSTOMREQUEST, call.method);
  if (!call.body.empty()) curl_easy_setopt(easy, CURLOPT_POSTFIELDS, call.body.c_str());
  if (!call.credentials.empty() && !lacks_tls(call)) curl_easy_setopt(easy, CURLOPT_USERPWD, call.credentials.c_str());
  if (call.ca_file.empty()) {
    if (path_exists(kRedHatAuthorities)) curl_easy_setopt(easy, CURLOPT_CAINFO, kRedHatAuthorities);
    return;
  }
  curl_easy_setopt(easy, CURLOPT_CAINFO, call.ca_file.c_str());
  // Or libcurl trusts each authority in the system's directory as well.
  if (call.server != Server::prometheus) curl_easy_setopt(easy, CURLOPT_CAPATH, nullptr);
}

std::string advice_for(const HttpCall& call, const HttpAnswer& answer, long status, long error) {
  if (call.server != Server::agent) return {};
  if (error == ECONNREFUSED) return "; see that its agent runs, and that `listen` is set in its configuration";
  if (answer.host_is_silent) return "; if the host is up, see that its firewall lets the agent's port through";
  if (status != 401) return {};
  if (call.credentials.empty())
    return std::string("; put NAME:PASSWORD in ") + kDefaultCredentials +
           " where you can read it, or give --credentials";
  return lacks_tls(call) ? "; with --ca, the password goes only to https"
                         : "; it refused ours, so compare the credentials with its basic_auth";
}

void judge_result(Transfer& transfer, const HttpCall& call, CURLcode result) {
  long status = 0;
  long error = 0;
  double connected = 0;
  double resolved = 0;
  curl_easy_getinfo(transfer.easy.get(), CURLINFO_RESPONSE_CODE, &status);
  curl_easy_getinfo(transfer.easy.get(), CURLINFO_OS_ERRNO, &error);
  curl_easy_getinfo(transfer.easy.get(), CURLINFO_CONNECT_TIME, &connected);
  curl_easy_getinfo(transfer.easy.get(), CURLINFO_NAMELOOKUP_TIME, &resolved);
  HttpAnswer& answer = transfer.answer;
  answer.host_is_silent =
      error == EHOSTUNREACH || (result == CURLE_OPERATION_TIMEDOUT && connected == 0 && resolved > 0);
  if (result == CURLE_WRITE_ERROR) {
    answer.problem = "its answer is too large";
  } else if (result != CURLE_OK) {
    answer.problem = error != 0 ? std::generic_category().message(static_cast<int>(error)) : curl_easy_strerror(result);
  } else if (status / 100 != 2) {
    answer.problem = "status " + std::to_string(status) + ": " + printable(until_any(answer.body, "\n"), 200);
  }
  if (!answer.problem.empty()) answer.problem += advice_for(call, answer, status, error);
}

}  // namespace

void call_all(std::span<const HttpCall> calls, const std::function<void(std::size_t, HttpAnswer)>& answered) {
  std::size_t in_all = 0;
  const Handle<CURLM, curl_multi_cleanup> multi(curl_multi_init());
  std::map<CURL*, Transfer> running;
  for (std::size_t next = 0; next < calls.size() || !running.empty();) {
    for (; next < calls.size() && running.size() < kMaxAtOnce; ++next) {
      Handle<CURL, curl_easy_cleanup> easy(curl_easy_init());
      if (!easy || !multi) throw std::runtime_error("cannot start libcurl");
      Transfer& transfer = running[easy.get()];
      transfer = {.index = next, .in_all = &in_all, .easy = std::move(easy)};
      set_up(transfer, calls[next]);
      curl_multi_add_handle(multi.get(), transfer.easy.get());
    }
    int left = 0;
    curl_multi_poll(multi.get(), nullptr, 0, 100, nullptr);
    curl_multi_perform(multi.get(), &left);
    while (const CURLMsg* done = curl_multi_info_read(multi.get(), &left)) {
      auto finished = running.extract(done->easy_handle);
      Transfer& transfer = finished.mapped();
      judge_result(transfer, calls[transfer.index], done->data.result);
      curl_multi_remove_handle(multi.get(), transfer.easy.get());
      in_all -= transfer.answer.body.size();
      answered(transfer.index, std::move(transfer.answer));
    }
  }
}

HttpAnswer call(const HttpCall& one) {
  HttpAnswer result;
  call_all({&one, 1}, [&](std::size_t /*index*/, HttpAnswer answer) { result = std::move(answer); });
  return result;
}

}  // namespace cmwatch
