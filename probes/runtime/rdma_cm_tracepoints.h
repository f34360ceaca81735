// The rdma_cm provider. Names and fields are a public interface (docs/formats.md): add, never change.
// clang-format off
#undef LTTNG_UST_TRACEPOINT_PROVIDER
#define LTTNG_UST_TRACEPOINT_PROVIDER rdma_cm
#undef LTTNG_UST_TRACEPOINT_INCLUDE
#define LTTNG_UST_TRACEPOINT_INCLUDE "probes/runtime/rdma_cm_tracepoints.h"

#if !defined(CMWATCH_RDMA_CM_TRACEPOINTS_H) || defined(LTTNG_UST_TRACEPOINT_HEADER_MULTI_READ)
#define CMWATCH_RDMA_CM_TRACEPOINTS_H

#include <lttng/tracepoint.h>

#include "probes/runtime/provider.h"
#include "probes/runtime/trace_labels.h"

CMWATCH_TRACE_ENUM(rdma_cm, origin, CMWATCH_ORIGINS)
CMWATCH_TRACE_ENUM(rdma_cm, side, CMWATCH_SIDES)
CMWATCH_TRACE_ENUM(rdma_cm, step, CMWATCH_STEPS)
CMWATCH_TRACE_ENUM(rdma_cm, outcome, CMWATCH_OUTCOMES)
CMWATCH_TRACE_ENUM(rdma_cm, ending, CMWATCH_ENDINGS)
CMWATCH_TRACE_ENUM(rdma_cm, async_event, CMWATCH_ASYNC_EVENTS)
CMWATCH_TRACE_ENUM(rdma_cm, function, CMWATCH_CALLS)
CMWATCH_TRACE_ENUM(rdma_cm, state, CMWATCH_CM_STATES)
CMWATCH_TRACE_ENUM(rdma_cm, cause, CMWATCH_CAUSES)

#define CMWATCH_CM_TRACEPOINT(event, ...) \
  LTTNG_UST_TRACEPOINT_EVENT(rdma_cm, event, \
    LTTNG_UST_TP_ARGS(const cmwatch::runtime::Self*, self, const cmwatch::runtime::Label*, label, \
                      const cmwatch::runtime::Record*, r), \
    LTTNG_UST_TP_FIELDS( \
      lttng_ust_field_enum(rdma_cm, origin, uint8_t, origin, static_cast<uint8_t>(label->origin)) \
      lttng_ust_field_integer(uint32_t, pid, self->pid) \
      CMWATCH_TRACE_TEXT(process, self->name.c_str()) \
      lttng_ust_field_integer(uint64_t, id, label->id) \
      CMWATCH_TRACE_TEXT(src, label->source.data()) \
      CMWATCH_TRACE_TEXT(dst, label->destination.data()) \
      CMWATCH_TRACE_TEXT(device, label->device.data()) \
      __VA_ARGS__))

CMWATCH_CM_TRACEPOINT(connect_begin,
  lttng_ust_field_enum(rdma_cm, side, uint8_t, side, r->detail)
  CMWATCH_TRACE_TEXT(workload, self->workload.c_str()))

CMWATCH_CM_TRACEPOINT(progress,
  lttng_ust_field_enum(rdma_cm, step, uint8_t, step, r->code)
  lttng_ust_field_integer(int64_t, duration_ns, r->value))

CMWATCH_CM_TRACEPOINT(connect,
  lttng_ust_field_enum(rdma_cm, side, uint8_t, side, r->detail)
  lttng_ust_field_enum(rdma_cm, outcome, uint8_t, outcome, r->code)
  lttng_ust_field_integer(int32_t, status, r->status)
  lttng_ust_field_integer(int64_t, duration_ns, r->value)
  lttng_ust_field_integer(uint8_t, datagram, r->extra))

CMWATCH_CM_TRACEPOINT(disconnect,
  lttng_ust_field_enum(rdma_cm, ending, uint8_t, outcome, r->code)
  lttng_ust_field_integer(int32_t, status, r->status))

CMWATCH_CM_TRACEPOINT(remove, )

CMWATCH_CM_TRACEPOINT(qp_event,
  lttng_ust_field_enum(rdma_cm, async_event, uint8_t, event, r->code)
  lttng_ust_field_integer(uint32_t, qp_num, r->value))

CMWATCH_CM_TRACEPOINT(port_event,
  lttng_ust_field_enum(rdma_cm, async_event, uint8_t, event, r->code)
  lttng_ust_field_integer(uint32_t, port, r->value))

CMWATCH_CM_TRACEPOINT(inline_thresh,
  lttng_ust_field_integer(uint32_t, inline_send, r->value)
  lttng_ust_field_integer(uint32_t, inline_recv, r->extra))

CMWATCH_CM_TRACEPOINT(call,
  lttng_ust_field_enum(rdma_cm, function, uint8_t, call, r->code)
  lttng_ust_field_integer(int32_t, error, r->status)
  lttng_ust_field_integer(int64_t, duration_ns, r->value)
  lttng_ust_field_integer(int64_t, cpu_ns, r->extra)
  lttng_ust_field_integer(uint16_t, callers, r->detail))

CMWATCH_CM_TRACEPOINT(destroy_begin,
  lttng_ust_field_enum(rdma_cm, state, uint8_t, state, r->code)
  lttng_ust_field_integer(uint32_t, tid, r->tid))

CMWATCH_CM_TRACEPOINT(destroy_timeout,
  lttng_ust_field_enum(rdma_cm, state, uint8_t, state, r->code)
  lttng_ust_field_integer(uint32_t, tid, r->tid)
  lttng_ust_field_enum(rdma_cm, cause, uint8_t, cause, r->detail)
  lttng_ust_field_integer(int64_t, waited_ns, r->value)
  lttng_ust_field_string(unacked_event, r->status < 0 ? "none" : cmwatch::name_of<cmwatch::CmEvent>(r->status).data())
  lttng_ust_field_integer(uint32_t, fetched_by, r->extra)
  CMWATCH_TRACE_TEXT(workload, self->workload.c_str()))

CMWATCH_CM_TRACEPOINT(destroy_end,
  lttng_ust_field_integer(int64_t, duration_ns, r->value))

CMWATCH_CM_TRACEPOINT(forked,
  lttng_ust_field_integer(uint32_t, owner, r->value))

#endif

#include <lttng/tracepoint-event.h>
