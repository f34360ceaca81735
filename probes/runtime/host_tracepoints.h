// The agent's copy of each event that did not come through LTTng, so that a recording replays whole.
// clang-format off
#undef LTTNG_UST_TRACEPOINT_PROVIDER
#define LTTNG_UST_TRACEPOINT_PROVIDER cmwatch
#undef LTTNG_UST_TRACEPOINT_INCLUDE
#define LTTNG_UST_TRACEPOINT_INCLUDE "probes/runtime/host_tracepoints.h"

#if !defined(CMWATCH_HOST_TRACEPOINTS_H) || defined(LTTNG_UST_TRACEPOINT_HEADER_MULTI_READ)
#define CMWATCH_HOST_TRACEPOINTS_H

#include <lttng/tracepoint.h>

#include "probes/runtime/provider.h"
#include "probes/runtime/trace_labels.h"

CMWATCH_TRACE_ENUM(cmwatch, kind, CMWATCH_KINDS)
CMWATCH_TRACE_ENUM(cmwatch, origin, CMWATCH_ORIGINS)

LTTNG_UST_TRACEPOINT_EVENT(cmwatch, host_event,
  LTTNG_UST_TP_ARGS(const cmwatch::Event*, e),
  LTTNG_UST_TP_FIELDS(
    lttng_ust_field_integer(uint8_t, version, cmwatch::runtime::kRecordingVersion)
    lttng_ust_field_enum(cmwatch, kind, uint8_t, kind, static_cast<uint8_t>(e->kind))
    lttng_ust_field_enum(cmwatch, origin, uint8_t, origin, static_cast<uint8_t>(e->origin))
    lttng_ust_field_integer(int64_t, time_ns, e->time)
    lttng_ust_field_integer(uint32_t, pid, e->pid)
    lttng_ust_field_integer(uint32_t, tid, e->tid)
    lttng_ust_field_integer(uint64_t, pid_ns, e->pid_namespace)
    lttng_ust_field_string(process, e->process.c_str())
    lttng_ust_field_string(workload, e->workload.c_str())
    lttng_ust_field_integer(uint64_t, id, e->id)
    lttng_ust_field_string(src, e->source.c_str())
    lttng_ust_field_string(dst, e->destination.c_str())
    lttng_ust_field_string(device, e->device.c_str())
    lttng_ust_field_integer(int32_t, code, e->code)
    lttng_ust_field_integer(int32_t, detail, e->detail)
    lttng_ust_field_integer(int32_t, status, e->status)
    lttng_ust_field_integer(int64_t, value, e->value)
    lttng_ust_field_integer(int64_t, extra, e->extra)
    lttng_ust_field_string(text, e->text.c_str())))

#endif

#include <lttng/tracepoint-event.h>
