#define LTTNG_UST_TRACEPOINT_CREATE_PROBES
#define LTTNG_UST_TRACEPOINT_DEFINE
#include "probes/runtime/host_tracepoints.h"

namespace cmwatch::runtime {

bool records_host() { return lttng_ust_tracepoint_enabled(cmwatch, host_event); }

void emit_host_event(const v1::Record& record, const char* fields) {
  lttng_ust_tracepoint(cmwatch, host_event, &record, fields);
}

}  // namespace cmwatch::runtime
