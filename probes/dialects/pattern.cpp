#include "probes/dialects/pattern.h"

#include <re2/re2.h>

#include <algorithm>
#include <array>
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

// Null for a name that is no field. Digits at its end are ignored, so that one expression can have a field twice.
const Field* field_named(std::string_view name) {
  const auto* field = std::ranges::find(kFields, name.substr(0, name.find_last_not_of("0123456789") + 1), &Field::name);
  return field != kFields.end() ? field : nullptr;
}

}  // namespace

Pattern::Pattern(std::string text) : text_(std::move(text)) {}
Pattern::Pattern(Pattern&& other) noexcept = default;
Pattern::~Pattern() = default;

const re2::RE2& Pattern::compiled() const {
  if (compiled_) return *compiled_;
  RE2::Options options(RE2::Latin1);  // a log need not be valid UTF-8
  options.set_log_errors(false);
  options.set_max_mem(1 << 20);
  compiled_ = std::make_unique<RE2>(text_, options);
  for (const auto& [index, name] : compiled_->CapturingGroupNames())
    groups_.push_back({index, name, field_named(name)});
  return *compiled_;
}

const std::vector<Group>& Pattern::groups() const {
  compiled();
  return groups_;
}

std::string Pattern::problem() const {
  return compiled().NumberOfCapturingGroups() > kMaxGroups ? "more than " + std::to_string(kMaxGroups) + " groups"
                                                           : compiled().error();
}

bool Pattern::find(std::string_view text, std::vector<Capture>& captures, bool at_start) const {
  const RE2& expression = compiled();
  const re2::StringPiece line(text.data(), text.size());
  const auto anchor = at_start ? RE2::ANCHOR_START : RE2::UNANCHORED;
  std::array<re2::StringPiece, kMaxGroups + 1> found;
  const int wanted = groups_.empty() ? 0 : groups_.back().index + 1;
  if (wanted > std::ssize(found) || !expression.Match(line, 0, line.size(), anchor, found.data(), wanted)) return false;
  for (const Group& group : groups_) {
    const re2::StringPiece part = found[static_cast<std::size_t>(group.index)];
    if (part.data() != nullptr) captures.push_back({&group, {part.data(), part.size()}});
  }
  return true;
}

}  // namespace cmwatch::dialect
