#include "agent/sources/lttng/ctf_decoder.h"

#include <babeltrace2/babeltrace.h>

#include <algorithm>
#include <unordered_map>
#include <vector>

#include "probes/common/handle.h"
#include "probes/events/text.h"
#include "probes/runtime/provider.h"

namespace cmwatch {
namespace {

enum class Target : std::uint8_t {
  source,
  destination,
  device,
  process,
  workload,
  text,
  unacked_event,  // strings
  version,
  kind,
  origin,
  time,
  pid,
  tid,
  pid_namespace,
  id,
  code,
  detail,
  status,
  value,
  extra,
};

// In the order of their slots.
using v1::Record;
constexpr std::array kTexts{&Record::source,  &Record::destination, &Record::device,
                            &Record::process, &Record::workload,    &Record::text};

struct Binding {
  std::uint64_t index;
  Target slot;
  bool is_signed;
};

struct Plan {
  Handle<const bt_event_class, bt_event_class_put_ref> owner;  // keeps the key from being reused
  std::optional<Kind> kind;
  bool host = false;
  std::vector<Binding> payload;
  std::vector<Binding> context;
  std::string hostname;
  std::uint32_t uid = kUnknownUser;
};

std::optional<Target> slot_of(std::string_view field, Kind kind) {
  static const std::unordered_map<std::string_view, Target> kSlots{{"src", Target::source},
                                                                   {"dst", Target::destination},
                                                                   {"device", Target::device},
                                                                   {"process", Target::process},
                                                                   {"workload", Target::workload},
                                                                   {"text", Target::text},
                                                                   {"unacked_event", Target::unacked_event},
                                                                   {"version", Target::version},
                                                                   {"kind", Target::kind},
                                                                   {"origin", Target::origin},
                                                                   {"time_ns", Target::time},
                                                                   {"pid", Target::pid},
                                                                   {"tid", Target::tid},
                                                                   {"pid_ns", Target::pid_namespace},
                                                                   {"id", Target::id},
                                                                   {"code", Target::code},
                                                                   {"step", Target::code},
                                                                   {"outcome", Target::code},
                                                                   {"event", Target::code},
                                                                   {"call", Target::code},
                                                                   {"state", Target::code},
                                                                   {"detail", Target::detail},
                                                                   {"side", Target::detail},
                                                                   {"cause", Target::detail},
                                                                   {"callers", Target::detail},
                                                                   {"status", Target::status},
                                                                   {"error", Target::status},
                                                                   {"value", Target::value},
                                                                   {"duration_ns", Target::value},
                                                                   {"waited_ns", Target::value},
                                                                   {"qp_num", Target::value},
                                                                   {"port", Target::value},
                                                                   {"owner", Target::value},
                                                                   {"inline_send", Target::value},
                                                                   {"extra", Target::extra},
                                                                   {"datagram", Target::extra},
                                                                   {"inline_recv", Target::extra},
                                                                   {"cpu_ns", Target::extra},
                                                                   {"fetched_by", Target::extra}};
  const auto known = kSlots.find(field);
  if (known == kSlots.end()) return std::nullopt;
  const bool host_only =
      known->second == Target::kind || known->second == Target::time || known->second == Target::text;
  return host_only && kind != Kind::tick ? std::nullopt : std::optional(known->second);
}

std::vector<Binding> bind(const bt_field_class* structure, Kind kind) {
  std::vector<Binding> bindings;
  if (structure == nullptr) return bindings;
  for (std::uint64_t i = 0; i < bt_field_class_structure_get_member_count(structure); ++i) {
    const auto* member = bt_field_class_structure_borrow_member_by_index_const(structure, i);
    const auto slot = slot_of(bt_field_class_structure_member_get_name(member), kind);
    const auto type = bt_field_class_get_type(bt_field_class_structure_member_borrow_field_class_const(member));
    const auto wanted = slot < Target::version ? BT_FIELD_CLASS_TYPE_STRING : BT_FIELD_CLASS_TYPE_INTEGER;
    if (slot && bt_field_class_type_is(type, wanted) != 0) {
      bindings.push_back({i, *slot, bt_field_class_type_is(type, BT_FIELD_CLASS_TYPE_SIGNED_INTEGER) != 0});
    }
  }
  return bindings;
}

Plan plan_for(const bt_event* event) {
  const bt_event_class* event_class = bt_event_borrow_class_const(event);
  bt_event_class_get_ref(event_class);
  Plan plan;
  plan.owner.reset(event_class);
  const char* full_name = bt_event_class_get_name(event_class);
  const std::string_view event_name = full_name != nullptr ? full_name : "";
  plan.host = event_name == "cmwatch:host_event";
  if (plan.host) plan.kind = Kind::tick;  // its payload says which
  if (event_name.starts_with("rdma_cm:")) plan.kind = from_name<Kind>(after(event_name, ":"));
  if (!plan.host && plan.kind && (topics_of(*plan.kind) & topic::application) == 0) plan.kind.reset();
  if (!plan.kind) return plan;

  plan.payload = bind(bt_event_class_borrow_payload_field_class_const(event_class), *plan.kind);
  const auto* stream_class = bt_event_class_borrow_stream_class_const(event_class);
  if (!plan.host)
    plan.context = bind(bt_stream_class_borrow_event_common_context_field_class_const(stream_class), *plan.kind);
  std::erase_if(plan.context, [](const Binding& binding) { return binding.slot != Target::pid_namespace; });
  if (bt_stream_class_borrow_default_clock_class_const(stream_class) == nullptr) plan.kind.reset();
  const bt_trace* trace = bt_stream_borrow_trace_const(bt_event_borrow_stream_const(event));
  const bt_value* host = bt_trace_borrow_environment_entry_value_by_name_const(trace, "hostname");
  if (host != nullptr && bt_value_is_string(host) != 0) plan.hostname = printable(bt_value_string_get(host));
  // LTTng gives each user buffers of their own, and names that user itself.
  const bt_value* user = bt_trace_borrow_environment_entry_value_by_name_const(trace, "tracer_buffering_id");
  if (user != nullptr && bt_value_is_signed_integer(user) != 0)
    plan.uid = static_cast<std::uint32_t>(bt_value_integer_signed_get(user));
  return plan;
}

void store_text(Record& event, Target slot, std::string_view text) {
  if (slot == Target::unacked_event) {
    const auto type = from_name<CmEvent>(text);
    event.status = type ? number(*type) : -1;
  } else if (text != runtime::kNoText) {
    event.*kTexts[static_cast<std::size_t>(slot)] = text.substr(0, slot == Target::text ? 65536 : 256);
  }
}

// False if the event cannot be understood.
bool store_number(Record& event, Target slot, std::int64_t value) {
  const auto narrow = static_cast<std::int32_t>(value);
  switch (slot) {
    case Target::version:
      return value <= runtime::kRecordingVersion;
    case Target::kind:
      event.kind = static_cast<std::uint8_t>(to_enum<Kind>(value).value_or(Kind::tick));
      break;
    case Target::origin:
      event.origin = static_cast<std::uint8_t>(to_enum<Origin>(value).value_or(Origin::agent));
      break;
    case Target::time:
      event.time = std::clamp<Nanos>(value, 0, kLatestTime / 2);
      break;
    case Target::pid:
      event.pid = static_cast<std::uint32_t>(value);
      break;
    case Target::tid:
      event.tid = static_cast<std::uint32_t>(value);
      break;
    case Target::pid_namespace:
      event.pid_namespace = static_cast<std::uint64_t>(value);
      break;
    case Target::id:
      event.id = static_cast<std::uint64_t>(value);
      break;
    case Target::code:
      event.code = narrow;
      break;
    case Target::detail:
      event.detail = narrow;
      break;
    case Target::status:
      event.status = narrow;
      break;
    case Target::value:
      event.value = std::clamp<std::int64_t>(value, -1, kLongestDuration);
      break;
    case Target::extra:
      event.extra = std::clamp<std::int64_t>(value, -1, kLongestDuration);
      break;
    default:
      break;
  }
  return true;
}

bool store(Record& event, const bt_field* structure, const std::vector<Binding>& bindings) {
  for (const auto& [index, slot, is_signed] : bindings) {
    const bt_field* field = bt_field_structure_borrow_member_field_by_index_const(structure, index);
    if (slot < Target::version) {
      // By length: for version 1's empty strings, babeltrace 2.0.4 returns an earlier event's value.
      store_text(event, slot, {bt_field_string_get_value(field), bt_field_string_get_length(field)});
    } else if (!store_number(event, slot,
                             is_signed ? bt_field_integer_signed_get_value(field)
                                       : static_cast<std::int64_t>(bt_field_integer_unsigned_get_value(field)))) {
      return false;
    }
  }
  return true;
}

}  // namespace

struct CtfDecoder::State {
  TraceClock clock = TraceClock::wall;
  std::unordered_map<const bt_event_class*, Plan> plans;
  Plan none;
  const Plan* last = &none;
  Nanos recorded_at = 0;
  std::uint64_t too_new = 0;
};

CtfDecoder::CtfDecoder(TraceClock clock) : state_(std::make_unique<State>()) { state_->clock = clock; }
CtfDecoder::~CtfDecoder() = default;
Nanos CtfDecoder::recorded_at() const { return state_->recorded_at; }
const std::string& CtfDecoder::hostname() const { return state_->last->hostname; }
bool CtfDecoder::was_host_event() const { return state_->last->host; }
std::uint64_t CtfDecoder::too_new() const { return state_->too_new; }

bool CtfDecoder::decode(const bt_message* message, Event& event) {
  if (bt_message_get_type(message) != BT_MESSAGE_TYPE_EVENT) return false;
  const bt_event* raw = bt_message_event_borrow_event_const(message);
  const auto [known, fresh] = state_->plans.try_emplace(bt_event_borrow_class_const(raw));
  if (fresh) known->second = plan_for(raw);
  const Plan& plan = known->second;
  if (!plan.kind) return false;

  // LTTng's clock counts CLOCK_MONOTONIC nanoseconds, and its offset makes wall time of them.
  const bt_clock_snapshot* snapshot = bt_message_event_borrow_default_clock_snapshot_const(message);
  const auto monotonic =
      static_cast<Nanos>(std::min<std::uint64_t>(bt_clock_snapshot_get_value(snapshot), kLatestTime / 2));
  Nanos recorded = monotonic;
  if (state_->clock == TraceClock::wall &&
      bt_clock_snapshot_get_ns_from_origin(snapshot, &recorded) != BT_CLOCK_SNAPSHOT_GET_NS_FROM_ORIGIN_STATUS_OK) {
    bt_current_thread_clear_error();
    recorded = monotonic;
  }
  recorded = std::clamp<Nanos>(recorded, 0, kLatestTime);

  Record record{.time = monotonic, .kind = static_cast<std::uint8_t>(*plan.kind), .origin = number(Origin::agent)};
  if (!store(record, bt_event_borrow_payload_field_const(raw), plan.payload)) {
    ++state_->too_new;
    return false;
  }
  store(record, bt_event_borrow_common_context_field_const(raw), plan.context);
  record.time = std::clamp<Nanos>(record.time - monotonic + recorded, 0, kLatestTime);
  if (!plan.host && record.origin != number(Origin::engine)) record.origin = number(Origin::preload);
  if (!v1::lift(record, event)) return false;
  if (!plan.host) event.uid = plan.uid;
  state_->last = &plan;
  state_->recorded_at = recorded;
  return true;
}

}  // namespace cmwatch
