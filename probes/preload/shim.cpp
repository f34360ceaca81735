// The librdmacm and libibverbs entry points.
#include "probes/preload/shim.h"

#include <dlfcn.h>
#include <pthread.h>

#include <array>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace cmwatch::preload {
namespace {

std::atomic<const Hooks*> probe{nullptr};
std::atomic<bool> probe_missing{false};
std::array<char, PATH_MAX> own_path{};

// At load time, because the path may be relative and the application may change directory.
__attribute__((constructor)) void prepare() {
  const int saved_errno = errno;
  Dl_info self{};
  if (dladdr(&probe, &self) == 0 || realpath(self.dli_fname, own_path.data()) == nullptr) own_path[0] = '\0';
  // LTTng would wait 3 s for a session daemon that is stopped. Later, with threads running, setenv is not safe.
  setenv("LTTNG_UST_REGISTER_TIMEOUT", "150", 0);
  errno = saved_errno;
}

const Hooks* open_probe() {
  if (own_path[0] == '\0') prepare();  // another library's constructor has called before ours
  const char* slash = std::strrchr(own_path.data(), '/');
  std::array<char, PATH_MAX + 32> path{};
  std::snprintf(path.data(), path.size(), "%.*s/libcmwatch-probe.so",
                slash == nullptr ? 0 : static_cast<int>(slash - own_path.data()), own_path.data());
  void* module = dlopen(path.data(), RTLD_NOW | RTLD_NODELETE);
  const auto* hooks = static_cast<const Hooks*>(module == nullptr ? nullptr : dlsym(module, "cmwatch_preload_hooks_1"));
  if (hooks == nullptr && !probe_missing.exchange(true)) {
    std::fprintf(stderr, "cmwatch: not tracing this process: %s\n", dlerror());
  }
  return hooks;
}

// No lock: dlopen gives every racing thread the same module.
const Hooks* load_probe() {
  if (loaded_probe() == nullptr && !probe_missing) {
    const int saved_errno = errno;
    int cancellation = 0;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
    if (const Hooks* hooks = open_probe()) probe = hooks;
    pthread_setcancelstate(cancellation, nullptr);
    errno = saved_errno;
  }
  return loaded_probe();
}

// RTLD_NEXT misses a library that a plugin brought in with RTLD_LOCAL. The handle is kept, so that unloading the
// plugin cannot take the function away.
void* find_real(std::atomic<void*>& cache, const char* library, const char* name, const char* version) {
  void* function = cache.load(std::memory_order_acquire);
  if (function != nullptr) return function;
  const int saved_errno = errno;
  void* handle = dlopen(library, RTLD_NOW | RTLD_NOLOAD);
  function = dlvsym(RTLD_NEXT, name, version);
  if (function == nullptr && handle != nullptr) function = dlvsym(handle, name, version);
  dlerror();
  cache.store(function, std::memory_order_release);
  errno = function == nullptr ? ENOSYS : saved_errno;
  return function;
}

template <auto Function>
auto real(const char* name, const char* version, const char* library = "librdmacm.so.1") {
  static std::atomic<void*> cache{nullptr};
  return reinterpret_cast<decltype(Function)>(find_real(cache, library, name, version));
}

}  // namespace

const Hooks* loaded_probe() { return probe.load(std::memory_order_acquire); }

}  // namespace cmwatch::preload

using cmwatch::preload::load_probe;
using cmwatch::preload::real;

// NOLINTBEGIN(bugprone-macro-parentheses)
#define CMWATCH_WRAP(name, version, parameters, arguments)                                          \
  CMWATCH_INTERPOSE int name parameters {                                                           \
    const auto function = real<&name>(#name, version);                                              \
    if (function == nullptr) return -1;                                                             \
    const auto* hooks = load_probe();                                                               \
    return hooks == nullptr ? function arguments : hooks->name(function, CMWATCH_UNWRAP arguments); \
  }
CMWATCH_CM_FUNCTIONS(CMWATCH_WRAP)
// NOLINTEND(bugprone-macro-parentheses)

CMWATCH_INTERPOSE void rdma_destroy_ep(rdma_cm_id* id) {
  const auto function = real<&rdma_destroy_ep>("rdma_destroy_ep", "RDMACM_1.0");
  if (function == nullptr) return;
  const auto* hooks = load_probe();
  hooks == nullptr ? function(id) : hooks->rdma_destroy_ep(function, id);
}

// This does not load the probe: a program that uses verbs without the CM stays untouched.
CMWATCH_INTERPOSE int ibv_get_async_event(ibv_context* context, ibv_async_event* event) {
  const auto function = real<&ibv_get_async_event>("ibv_get_async_event", "IBVERBS_1.1", "libibverbs.so.1");
  const int result = function == nullptr ? -1 : function(context, event);
  const auto* hooks = cmwatch::preload::loaded_probe();
  if (result == 0 && hooks != nullptr) hooks->async_event_read(context, event);
  return result;
}
