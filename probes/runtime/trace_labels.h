// Turns a list from probes/events/names.h into a labelled LTTng enumeration.
#pragma once

#define CMWATCH_TRACE_LABEL(label) lttng_ust_field_enum_auto(#label)
#define CMWATCH_TRACE_ENUM(provider, type, LIST) \
  LTTNG_UST_TRACEPOINT_ENUM(provider, type, LTTNG_UST_TP_ENUM_VALUES(LIST(CMWATCH_TRACE_LABEL)))
#define CMWATCH_TRACE_TEXT(field, text) lttng_ust_field_string(field, cmwatch::runtime::never_empty(text))
