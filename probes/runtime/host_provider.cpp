#define LTTNG_UST_TRACEPOINT_CREATE_PROBES
#define LTTNG_UST_TRACEPOINT_DEFINE
#include "probes/runtime/host_tracepoints.h"

namespace cmwatch::runtime {

void emit_host_event(const Event& event) { lttng_ust_tracepoint(cmwatch, host_event, &event); }

}  // namespace cmwatch::runtime
