#include "probes/dialects/captures.h"

#include <algorithm>
#include <csignal>
#include <cstring>

#include "probes/dialects/words.h"

namespace cmwatch::dialect {
namespace {

using Text = std::string_view;

template <Text Statement::*Member>
bool take_text(Statement& statement, Text text) {
  statement.*Member = text;
  return true;
}

template <typename Number, Number Statement::*Member, int Base = 10>
bool take_number(Statement& statement, Text text) {
  const auto value = leading_number<Number>(text, Base);
  statement.*Member = value.value_or(Number{});
  return value.has_value();
}

bool become(Statement& statement, Parsed changed) {
  if (changed) statement = std::move(*changed);
  return changed.has_value();
}

bool take_completion(Statement& statement, Text text) {
  const auto digits = leading_number(text);
  const auto status = digits ? digits : completion_in(text);
  return status && become(statement, statement.completion(*status));
}

bool take_syndrome(Statement& statement, Text text) {
  const auto syndrome = leading_number(text, 16);
  return syndrome && become(statement, statement.completion(status_of_syndrome(*syndrome)));
}

bool take_cm_event(Statement& statement, Text text) {
  const auto digits = leading_number(text);
  const auto event = digits                             ? to_enum<CmEvent>(*digits)
                     : contains(text, "RDMA_CM_EVENT_") ? cm_event_in(text)
                                                        : cm_event_named(text);
  return become(statement, statement.cm_event(event, statement.status));
}

bool take_async_event(Statement& statement, Text text) {
  const auto event = async_event_in(text);
  return event && become(statement, statement.async_event(*event));
}

// A number, or strsignal's words.
bool take_signal(Statement& statement, Text text) {
  statement.status = leading_number(text).value_or(0) & 0x7f;
  for (const int signal : {SIGKILL, SIGSEGV, SIGABRT, SIGBUS, SIGTERM, SIGILL, SIGFPE, SIGINT}) {
    if (text.starts_with(sigdescr_np(signal))) statement.status = signal;
  }
  return statement.status != 0;
}

// Python gives a signal as a negative code.
bool take_exit_code(Statement& statement, Text text) {
  const auto code = leading_number(text);
  if (code) statement.status = *code < 0 ? -(*code % 128) : (*code & 0xff) << 8;
  return code.has_value();
}

bool take_errno(Statement& statement, Text text) {
  const auto digits = leading_number<std::int16_t>(text);
  statement.status = digits ? -std::abs(*digits) : errno_in(text);
  return true;
}

constexpr auto kFields = std::to_array<Field>({
    {"program", take_text<&Statement::program>},
    {"instance", take_text<&Statement::instance>},
    {"site", take_text<&Statement::site>},
    {"host", take_text<&Statement::host>},
    {"source", take_text<&Statement::source>},
    {"peer", take_text<&Statement::peer>},
    {"device", take_text<&Statement::device>},
    {"endpoint", [](Statement& statement, Text text) { return become(statement, statement.to_endpoint(text)); }},
    {"pid", take_number<std::uint32_t, &Statement::pid>},
    {"caller", take_number<std::uint32_t, &Statement::caller>},
    {"rank", take_number<int, &Statement::rank>},
    {"group_rank", take_number<int, &Statement::group_rank>},
    {"peer_rank", take_number<int, &Statement::peer_rank>},
    {"count", take_number<std::int64_t, &Statement::count>},
    {"sequence", take_number<std::uint64_t, &Statement::object>},
    {"status", take_number<int, &Statement::status>},
    {"hex_status", take_number<int, &Statement::status, 16>},
    {"errno", take_errno},
    {"signal", take_signal},
    {"exit_code", take_exit_code},
    {"reject_reason",
     [](Statement& statement, Text text) { return become(statement, statement.rejected(reject_reason_named(text))); },
     true},
    {"wc_status", take_completion, true},
    {"syndrome", take_syndrome, true},
    {"cm_event", take_cm_event, true},
    {"async_event", take_async_event, true},
});

}  // namespace

const Field* field_named(std::string_view name) {
  const auto* field = std::ranges::find(kFields, name.substr(0, name.find_last_not_of("0123456789") + 1), &Field::name);
  return field != kFields.end() ? field : nullptr;
}

}  // namespace cmwatch::dialect
