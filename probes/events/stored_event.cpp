#include "probes/events/stored_event.h"

#include <algorithm>
#include <charconv>
#include <utility>

namespace cmwatch::v1 {
namespace {

// Each is false if the stored value is out of the field's range.
template <typename Field, typename Stored>
bool load(Field& field, Stored stored) {
  if constexpr (std::is_class_v<Field>) {
    field = stored;
    return true;
  } else if constexpr (std::is_enum_v<Field>) {
    const auto known = to_enum<Field>(static_cast<std::int64_t>(stored));
    field = known.value_or(Field{});
    return known.has_value();
  } else if constexpr (std::is_same_v<Field, std::int64_t>) {
    field = std::clamp(static_cast<Field>(stored), -kLongestDuration, kLongestDuration);
    return true;
  } else {
    field = static_cast<Field>(stored);
    return std::is_same_v<Field, bool> || static_cast<Stored>(field) == stored;
  }
}

template <typename Field, typename Stored>
bool load(std::optional<Field>& field, Stored stored) {
  if (stored < 0 || !load(field.emplace(), stored)) field.reset();
  return true;
}

class Describer {
 public:
  explicit Describer(Description& out) : begin_(out.data()), at_(begin_), end_(begin_ + out.size() - 1) {}
  void finish() { *at_ = '\0'; }

  void add(const char* /*label*/, TextId /*text*/) {}  // it has a field of its own
  void add(const char* /*label*/, const QpSetup& /*text*/) {}
  template <typename Field>
  void add(const char* label, const std::optional<Field>& field) {
    if (field) add(label, *field);
  }
  template <typename Field>
  void add(const char* label, const Field& field) {
    if (at_ != begin_) append(" ");
    append(label);
    append("=");
    if constexpr (std::is_enum_v<Field>) {
      append(name(field));
    } else {
      at_ = std::to_chars(at_, end_, +field).ptr;
    }
  }

 private:
  void append(std::string_view text) { at_ += text.copy(at_, static_cast<std::size_t>(end_ - at_)); }

  char* const begin_;
  char* at_;
  char* const end_;
};

// The kernel's pids are always the host's, so its events have no use for a pid namespace.
bool stores_user(Origin origin) {
  return origin == Origin::tracefs || origin == Origin::kprobe || origin == Origin::netlink;
}

// A job's QPs are all alike.
TextId text_of(const QpSetup& setup) {
  thread_local std::pair<QpSetup, TextId> last;
  if (last.first != setup || last.second.text().empty()) last = {setup, setup.text()};
  return last.second;
}

}  // namespace

Slots slots_of(const Event& event) {
  Slots slots{.id = event.id, .workload = event.workload};
  Payload::visit(event.payload, [&](const auto& payload) { store_fields(payload, slots); });
  return slots;
}

std::uint32_t user_of(const Event& event) { return stores_user(event.origin) ? event.uid + 1U : event.pid_namespace; }

Record flatten(const Event& event, std::array<AddressText, 2>& room) {
  const Slots slots = slots_of(event);
  const auto view = [](TextId id) { return id.empty() ? std::string_view("") : std::string_view(id); };
  return {.time = event.time,
          .kind = static_cast<std::uint8_t>(event.kind()),
          .origin = static_cast<std::uint8_t>(event.origin),
          .pid = event.pid,
          .tid = event.tid,
          .pid_namespace = user_of(event),
          .id = slots.id,
          .code = slots.code,
          .detail = slots.detail,
          .status = slots.status,
          .value = slots.value,
          .extra = slots.extra,
          .source = event.source.empty() ? "" : event.source.spell(room[0]),
          .destination = event.destination.empty() ? "" : event.destination.spell(room[1]),
          .device = view(event.device),
          .process = view(event.process),
          .workload = view(slots.workload),
          .text = view(event.is<QpMoved>() && slots.setup != QpSetup{} ? text_of(slots.setup) : slots.text)};
}

bool lift(const Record& record, Event& event) {
  event.pid = record.pid;
  event.tid = record.tid;
  event.source = record.source;
  event.destination = record.destination;
  event.device = record.device;
  event.process = record.process;
  const bool is_move = record.kind == number(Kind::qp_move);
  return lift({record.time, record.kind, record.origin, static_cast<std::uint32_t>(record.pid_namespace)},
              {record.id, record.code, record.detail, record.status, record.value, record.extra,
               is_move ? "" : record.text, record.workload, is_move ? QpSetup::in(record.text) : QpSetup{}},
              event);
}

bool lift(const Head& head, const Slots& slots, Event& event) {
  if (!load(event.origin, head.origin) || head.time < 0 || head.time > kLatestTime) return false;
  event.time = head.time;
  event.replayed = false;
  event.uid = stores_user(event.origin) ? head.user - 1U : kUnknownUser;
  event.pid_namespace = stores_user(event.origin) ? 0 : head.user;
  event.id = slots.id;
  event.workload = slots.workload;
  event.payload = Payload::of_kind(to_enum<Kind>(head.kind).value_or(Kind::tick));
  bool valid = true;
  Payload::visit(event.payload, [&]<typename Type>(Type& payload) {
    Type::each_field(payload, [&]<Slot kSlot>(In<kSlot>, const char* /*name*/, auto& field) {
      valid = load(field, slot_of<kSlot>(slots)) && valid;
      if constexpr (kSlot == Slot::id) event.id = 0;
      if constexpr (kSlot == Slot::workload) event.workload = {};
    });
  });
  if (!valid) event.payload = Malformed{};
  return true;
}

void describe(const Event& event, Description& out) {
  Describer describer(out);
  Payload::visit(event.payload, [&]<typename Type>(const Type& payload) {
    Type::each_field(payload,
                     [&](auto /*slot*/, const char* label, const auto& field) { describer.add(label, field); });
  });
  describer.finish();
}

}  // namespace cmwatch::v1
