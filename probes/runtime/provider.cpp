#define LTTNG_UST_TRACEPOINT_CREATE_PROBES
#define LTTNG_UST_TRACEPOINT_DEFINE
#include "probes/runtime/rdma_cm_tracepoints.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <lttng/ust-fork.h>

// Exported for liblttng-ust-fd, without a header.
extern "C" int lttng_ust_safe_close_fd(int fd, int (*close_descriptor)(int));

// clang-format off
#define CMWATCH_APPLICATION_KINDS(X) \
  X(call) X(connect) X(connect_begin) X(progress) X(disconnect) X(remove) X(qp_event) X(port_event) \
  X(inline_thresh) X(destroy_begin) X(destroy_timeout) X(destroy_end) X(forked)
// clang-format on

namespace cmwatch::runtime {

bool records_host();
void emit_host_event(const v1::Record& record, const char* fields);

namespace {

bool recording() {
#define CMWATCH_ENABLED(event) lttng_ust_tracepoint_enabled(rdma_cm, event) ||
  return CMWATCH_APPLICATION_KINDS(CMWATCH_ENABLED) false;
}

void emit(const Self& self, const Label& label, const Record& record) {
#define CMWATCH_EMIT(event)                                       \
  case Kind::event:                                               \
    lttng_ust_tracepoint(rdma_cm, event, &self, &label, &record); \
    break;
  switch (record.kind) {
    CMWATCH_APPLICATION_KINDS(CMWATCH_EMIT)
    default:
      break;
  }
}

// Asks without closing, because LTTng holds a lock around the callback and a close can hang. A number that is not
// open counts as LTTng's: it may be by the time the caller closes it.
bool owns_descriptor(int fd) {
  return lttng_ust_safe_close_fd(fd, [](int open_fd) { return fcntl(open_fd, F_GETFD) < 0 ? -1 : 0; }) != 0;
}

thread_local sigset_t signals_before_fork;

// LTTng's own fork wrapper makes the same calls, and making them twice deadlocks.
const bool kForkIsWrapped = dlopen("liblttng-ust-fork.so.1", RTLD_NOW | RTLD_NOLOAD) != nullptr;

void before_fork() {
  if (!kForkIsWrapped) lttng_ust_before_fork(&signals_before_fork);
}

void after_fork(bool child) {
  if (kForkIsWrapped) return;
  if (child) {
    lttng_ust_after_fork_child(&signals_before_fork);
  } else {
    lttng_ust_after_fork_parent(&signals_before_fork);
  }
}

// A command holds the lock that a fork takes, and LTTng offers no other way to wait for it.
void await_command() {
  sigset_t signals;
  lttng_ust_before_fork(&signals);
  lttng_ust_after_fork_parent(&signals);
}

}  // namespace
}  // namespace cmwatch::runtime

const cmwatch::runtime::Provider cmwatch_provider_1 = {
    cmwatch::runtime::recording,       cmwatch::runtime::emit,
    cmwatch::runtime::records_host,    cmwatch::runtime::emit_host_event,
    cmwatch::runtime::owns_descriptor, cmwatch::runtime::before_fork,
    cmwatch::runtime::after_fork,      cmwatch::runtime::await_command};
