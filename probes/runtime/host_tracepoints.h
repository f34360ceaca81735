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

#define CMWATCH_TRACE_KIND(number, label, ...) lttng_ust_field_enum_value(#label, number)
LTTNG_UST_TRACEPOINT_ENUM(cmwatch, kind, LTTNG_UST_TP_ENUM_VALUES(CMWATCH_PAYLOADS(CMWATCH_TRACE_KIND)))
CMWATCH_TRACE_ENUM(cmwatch, origin, CMWATCH_ORIGINS)

LTTNG_UST_TRACEPOINT_EVENT(cmwatch, host_event,
  LTTNG_UST_TP_ARGS(const cmwatch::v1::Record*, e, const char*, fields),
  LTTNG_UST_TP_FIELDS(
    lttng_ust_field_integer(uint8_t, version, cmwatch::runtime::kRecordingVersion)
    lttng_ust_field_enum(cmwatch, kind, uint8_t, kind, e->kind)
    lttng_ust_field_enum(cmwatch, origin, uint8_t, origin, e->origin)
    lttng_ust_field_integer(int64_t, time_ns, e->time)
    lttng_ust_field_integer(uint32_t, pid, e->pid)
    lttng_ust_field_integer(uint32_t, tid, e->tid)
    lttng_ust_field_integer(uint64_t, pid_ns, e->pid_namespace)
    CMWATCH_TRACE_TEXT(process, e->process.data())
    CMWATCH_TRACE_TEXT(workload, e->workload.data())
    lttng_ust_field_integer(uint64_t, id, e->id)
    CMWATCH_TRACE_TEXT(src, e->source.data())
    CMWATCH_TRACE_TEXT(dst, e->destination.data())
    CMWATCH_TRACE_TEXT(device, e->device.data())
    lttng_ust_field_integer(int32_t, code, e->code)
    lttng_ust_field_integer(int32_t, detail, e->detail)
    lttng_ust_field_integer(int32_t, status, e->status)
    lttng_ust_field_integer(int64_t, value, e->value)
    lttng_ust_field_integer(int64_t, extra, e->extra)
    CMWATCH_TRACE_TEXT(text, e->text.data())
    CMWATCH_TRACE_TEXT(fields, fields)))

#endif

#include <lttng/tracepoint-event.h>
