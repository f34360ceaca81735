// The words that the kernel, rdma-core and the C library put in every program's messages.
#pragma once

#include "probes/dialects/statement.h"
#include "probes/events/text.h"

namespace cmwatch::dialect {

std::optional<int> number_after(std::string_view text, std::string_view marker, int base = 10);
// What stands between `marker` and the next of `stops`.
std::string_view word_after(std::string_view text, std::string_view marker, std::string_view stops = " ,");
// What stands between `marker` and the last of `stops` before it. Empty without the marker.
std::string_view word_before(std::string_view text, std::string_view marker, std::string_view stops = " ");
bool contains_any(std::string_view text, std::initializer_list<std::string_view> parts);
// The same, with '|' between the parts.
bool has_any(std::string_view text, std::string_view parts);

// Each finds its words anywhere in `text`.
std::optional<int> completion_in(std::string_view text);          // "transport retry counter exceeded"
std::optional<AsyncEvent> async_event_in(std::string_view text);  // "QP access error"
std::optional<CmEvent> cm_event_in(std::string_view text);        // "RDMA_CM_EVENT_REJECTED"
int errno_in(std::string_view text);                              // in words, by name or after "errno": negative, or 0

// The kernel's wordings, at the start of `words`.
RejectReason reject_reason_named(std::string_view words);       // "invalid service ID"
std::optional<CmEvent> cm_event_named(std::string_view words);  // "address error"

// The work completion's status for the syndrome in an mlx5 adapter's own entry.
int status_of_syndrome(int syndrome);

}  // namespace cmwatch::dialect
