#include "agent/sources/lttng/ctf_decoder.h"

#include <babeltrace2/babeltrace.h>

#include <algorithm>
#include <array>
#include <vector>

#include "probes/common/handle.h"
#include "probes/events/text.h"
#include "probes/runtime/provider.h"

namespace cmwatch {
namespace {

using v1::Record;

struct VersionedRecord : Record {
  std::int64_t version = 0;
};

template <auto kMember, std::size_t kLongest = 256>
void store_text(VersionedRecord& record, std::string_view text) {
  if (text != runtime::kNoText) record.*kMember = text.substr(0, kLongest);
}

void store_event_name(VersionedRecord& record, std::string_view text) {
  const auto type = from_name<CmEvent>(text);
  record.status = type ? number(*type) : -1;
}

template <auto kMember, std::int64_t kLeast = INT64_MIN, std::int64_t kMost = INT64_MAX>
void store_number(VersionedRecord& record, std::int64_t value) {
  record.*kMember = static_cast<std::remove_reference_t<decltype(record.*kMember)>>(std::clamp(value, kLeast, kMost));
}

template <auto kMember, auto kIfUnknown>
void store_enum(VersionedRecord& record, std::int64_t value) {
  record.*kMember = static_cast<std::uint8_t>(to_enum<decltype(kIfUnknown)>(value).value_or(kIfUnknown));
}

// Where the fields of these names go. Each takes either strings or integers.
struct Target {
  std::string_view names;
  void (*text)(VersionedRecord&, std::string_view) = nullptr;
  void (*integer)(VersionedRecord&, std::int64_t) = nullptr;
  bool host_only = false;
};

constexpr std::array kTargets{
    Target{.names = "src", .text = store_text<&Record::source>},
    Target{.names = "dst", .text = store_text<&Record::destination>},
    Target{.names = "device", .text = store_text<&Record::device>},
    Target{.names = "process", .text = store_text<&Record::process>},
    Target{.names = "workload", .text = store_text<&Record::workload>},
    Target{.names = "text", .text = store_text<&Record::text, 65536>, .host_only = true},
    Target{.names = "unacked_event", .text = store_event_name},
    Target{.names = "version", .integer = store_number<&VersionedRecord::version>},
    Target{.names = "kind", .integer = store_enum<&Record::kind, Kind::tick>, .host_only = true},
    Target{.names = "origin", .integer = store_enum<&Record::origin, Origin::agent>},
    Target{.names = "time_ns", .integer = store_number<&Record::time, 0, kLatestTime / 2>, .host_only = true},
    Target{.names = "pid", .integer = store_number<&Record::pid>},
    Target{.names = "tid", .integer = store_number<&Record::tid>},
    Target{.names = "pid_ns", .integer = store_number<&Record::pid_namespace>},
    Target{.names = "id", .integer = store_number<&Record::id>},
    Target{.names = "code step outcome event call state", .integer = store_number<&Record::code>},
    Target{.names = "detail side cause callers", .integer = store_number<&Record::detail>},
    Target{.names = "status error", .integer = store_number<&Record::status>},
    Target{.names = "value duration_ns waited_ns qp_num port owner inline_send",
           .integer = store_number<&Record::value, -1, kLongestDuration>},
    Target{.names = "extra datagram inline_recv cpu_ns fetched_by",
           .integer = store_number<&Record::extra, -1, kLongestDuration>},
};

struct Binding {
  std::uint64_t index;
  const Target* target;
  bool is_signed;
};

const Target* target_of(std::string_view field) {
  for (const Target& target : kTargets) {
    for (std::string_view names = target.names; !names.empty();) {
      if (take_until(names, ' ') == field) return &target;
    }
  }
  return nullptr;
}

std::vector<Binding> bind(const bt_field_class* structure, Kind kind) {
  std::vector<Binding> bindings;
  if (structure == nullptr) return bindings;
  for (std::uint64_t i = 0; i < bt_field_class_structure_get_member_count(structure); ++i) {
    const auto* member = bt_field_class_structure_borrow_member_by_index_const(structure, i);
    const Target* target = target_of(bt_field_class_structure_member_get_name(member));
    if (target == nullptr || (target->host_only && kind != Kind::tick)) continue;
    const auto type = bt_field_class_get_type(bt_field_class_structure_member_borrow_field_class_const(member));
    const auto wanted = target->text != nullptr ? BT_FIELD_CLASS_TYPE_STRING : BT_FIELD_CLASS_TYPE_INTEGER;
    if (bt_field_class_type_is(type, wanted) != 0) {
      bindings.push_back({i, target, bt_field_class_type_is(type, BT_FIELD_CLASS_TYPE_SIGNED_INTEGER) != 0});
    }
  }
  return bindings;
}

void store(VersionedRecord& record, const bt_field* structure, const std::vector<Binding>& bindings) {
  for (const auto& [index, target, is_signed] : bindings) {
    const bt_field* field = bt_field_structure_borrow_member_field_by_index_const(structure, index);
    if (target->text != nullptr) {
      // By length: for version 1's empty strings, babeltrace 2.0.4 returns an earlier event's value.
      target->text(record, {bt_field_string_get_value(field), bt_field_string_get_length(field)});
    } else {
      target->integer(record, is_signed ? bt_field_integer_signed_get_value(field)
                                        : static_cast<std::int64_t>(bt_field_integer_unsigned_get_value(field)));
    }
  }
}

}  // namespace

// How to decode the events of one class.
struct CtfDecoder::Plan {
  explicit Plan(const bt_event* event);

  Handle<const bt_event_class, bt_event_class_put_ref> owner;  // keeps the key from being reused
  std::optional<Kind> kind;
  bool host = false;
  std::vector<Binding> payload;
  std::vector<Binding> context;
  std::string hostname;
  std::uint32_t uid = kUnknownUser;
};

CtfDecoder::Plan::Plan(const bt_event* event) : owner(bt_event_borrow_class_const(event)) {
  bt_event_class_get_ref(owner.get());
  const char* full_name = bt_event_class_get_name(owner.get());
  const std::string_view event_name = full_name != nullptr ? full_name : "";
  host = event_name == "cmwatch:host_event";
  if (host) kind = Kind::tick;  // its payload says which
  if (event_name.starts_with("rdma_cm:")) kind = from_name<Kind>(after(event_name, ":"));
  if (!host && kind && (topics_of(*kind) & topic::application) == 0) kind.reset();
  if (!kind) return;

  payload = bind(bt_event_class_borrow_payload_field_class_const(owner.get()), *kind);
  const auto* stream_class = bt_event_class_borrow_stream_class_const(owner.get());
  if (!host) context = bind(bt_stream_class_borrow_event_common_context_field_class_const(stream_class), *kind);
  std::erase_if(context, [](const Binding& binding) { return binding.target->names != "pid_ns"; });
  if (bt_stream_class_borrow_default_clock_class_const(stream_class) == nullptr) kind.reset();
  const bt_trace* trace = bt_stream_borrow_trace_const(bt_event_borrow_stream_const(event));
  const bt_value* machine = bt_trace_borrow_environment_entry_value_by_name_const(trace, "hostname");
  if (machine != nullptr && bt_value_is_string(machine) != 0) hostname = printable(bt_value_string_get(machine));
  // LTTng gives each user buffers of their own, and names that user itself.
  const bt_value* user = bt_trace_borrow_environment_entry_value_by_name_const(trace, "tracer_buffering_id");
  if (user != nullptr && bt_value_is_signed_integer(user) != 0)
    uid = static_cast<std::uint32_t>(bt_value_integer_signed_get(user));
}

CtfDecoder::CtfDecoder(TraceClock clock) : clock_(clock) {}
CtfDecoder::~CtfDecoder() = default;
const std::string& CtfDecoder::hostname() const { return last_->hostname; }
bool CtfDecoder::was_host_event() const { return last_->host; }

bool CtfDecoder::decode(const bt_message* message, Event& event) {
  if (bt_message_get_type(message) != BT_MESSAGE_TYPE_EVENT) return false;
  const bt_event* raw = bt_message_event_borrow_event_const(message);
  auto& known = plans_[bt_event_borrow_class_const(raw)];
  if (!known) known = std::make_unique<Plan>(raw);
  const Plan& plan = *known;
  if (!plan.kind) return false;

  // LTTng's clock counts CLOCK_MONOTONIC nanoseconds, and its offset makes wall time of them.
  const bt_clock_snapshot* snapshot = bt_message_event_borrow_default_clock_snapshot_const(message);
  const auto monotonic =
      static_cast<Nanos>(std::min<std::uint64_t>(bt_clock_snapshot_get_value(snapshot), kLatestTime / 2));
  Nanos recorded = monotonic;
  if (clock_ == TraceClock::wall &&
      bt_clock_snapshot_get_ns_from_origin(snapshot, &recorded) != BT_CLOCK_SNAPSHOT_GET_NS_FROM_ORIGIN_STATUS_OK) {
    bt_current_thread_clear_error();
    recorded = monotonic;
  }
  recorded = std::clamp<Nanos>(recorded, 0, kLatestTime);

  VersionedRecord record{
      {.time = monotonic, .kind = static_cast<std::uint8_t>(*plan.kind), .origin = number(Origin::agent)}};
  store(record, bt_event_borrow_payload_field_const(raw), plan.payload);
  if (record.version > runtime::kRecordingVersion) {
    ++too_new_;
    return false;
  }
  store(record, bt_event_borrow_common_context_field_const(raw), plan.context);
  record.time = std::clamp<Nanos>(record.time - monotonic + recorded, 0, kLatestTime);
  if (!plan.host && record.origin != number(Origin::engine)) record.origin = number(Origin::preload);
  if (!v1::lift(record, event)) return false;
  if (!plan.host) event.uid = plan.uid;
  last_ = &plan;
  recorded_at_ = recorded;
  return true;
}

}  // namespace cmwatch
