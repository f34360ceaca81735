#include "probes/events/stored_event.h"

#include <algorithm>
#include <charconv>
#include <utility>

namespace cmwatch::v1 {
namespace {

// Each is false if the stored value is out of the field's range.
bool load(std::string& field, std::string_view stored) {
  field = stored;
  return true;
}

template <typename Field, typename Stored>
bool load(Field& field, Stored stored) {
  if constexpr (std::is_enum_v<Field>) {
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

  void add(const char* /*label*/, const std::string& /*text*/) {}  // it has a field of its own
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

}  // namespace

Record flatten(const Event& event) {
  Record record{.time = event.time,
                .kind = static_cast<std::uint8_t>(event.kind()),
                .origin = static_cast<std::uint8_t>(event.origin),
                .pid = event.pid,
                .tid = event.tid,
                .pid_namespace = stores_user(event.origin) ? event.uid + 1U : event.pid_namespace,
                .id = event.id,
                .source = event.source,
                .destination = event.destination,
                .device = event.device,
                .process = event.process,
                .workload = event.workload};
  Payload::visit(event.payload, [&](const auto& payload) { store_fields(payload, record); });
  return record;
}

bool lift(const Record& record, Event& event) {
  if (!load(event.origin, record.origin) || record.time < 0 || record.time > kLatestTime) return false;
  event.time = record.time;
  event.replayed = false;
  event.pid = record.pid;
  event.tid = record.tid;
  event.uid = stores_user(event.origin) ? static_cast<std::uint32_t>(record.pid_namespace) - 1U : kUnknownUser;
  event.pid_namespace = stores_user(event.origin) ? 0 : record.pid_namespace;
  event.id = record.id;
  event.source = record.source;
  event.destination = record.destination;
  event.device = record.device;
  event.process = record.process;
  event.workload = record.workload;
  event.payload = Payload::of_kind(to_enum<Kind>(record.kind).value_or(Kind::tick));
  bool valid = true;
  Payload::visit(event.payload, [&]<typename Type>(Type& payload) {
    Type::each_field(payload, [&]<Slot kSlot>(In<kSlot>, const char* /*name*/, auto& field) {
      valid = load(field, slot_of<kSlot>(record)) && valid;
      if constexpr (kSlot == Slot::id) event.id = 0;
      if constexpr (kSlot == Slot::workload) event.workload.clear();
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
