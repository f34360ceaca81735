// Version 1 of the stored form, which recordings and the probe's socket build on. payloads.h says what each slot holds.
#pragma once

#include <array>
#include <string_view>
#include <type_traits>

#include "probes/events/event.h"

namespace cmwatch::v1 {

// Its text points into the table of texts or the buffer that it was made from. flatten()'s ends in a zero byte.
struct Record {
  Nanos time = 0;
  std::uint8_t kind = 0;
  std::uint8_t origin = 0;
  std::uint32_t pid = 0;
  std::uint32_t tid = 0;
  std::uint64_t pid_namespace = 0;  // in the kernel's events: the owner's uid plus one, or 0
  std::uint64_t id = 0;
  std::int32_t code = 0;
  std::int32_t detail = 0;
  std::int32_t status = 0;
  std::int64_t value = 0;
  std::int64_t extra = 0;
  std::string_view source = "";
  std::string_view destination = "";
  std::string_view device = "";
  std::string_view process = "";
  std::string_view workload = "";
  std::string_view text = "";
};

// What a payload puts into its slots, still without text.
struct Slots {
  std::uint64_t id = 0;
  std::int32_t code = 0;
  std::int32_t detail = 0;
  std::int32_t status = 0;
  std::int64_t value = 0;
  std::int64_t extra = 0;
  TextId text{};
  TextId workload{};
  QpSetup setup{};
};

struct Head {
  Nanos time = 0;
  std::uint8_t kind = 0;
  std::uint8_t origin = 0;
  std::uint32_t user = 0;  // as Record's pid_namespace
};

Slots slots_of(const Event& event);
std::uint32_t user_of(const Event& event);
// `room` holds the text of the two addresses.
Record flatten(const Event& event, std::array<AddressText, 2>& room);
// A kind from a later release becomes a Tick, and a record with a value out of range Malformed. False, with `event`
// unusable, if even the header is out of range.
bool lift(const Record& record, Event& event);
// The same, but for the process, its thread, the addresses and the device.
bool lift(const Head& head, const Slots& slots, Event& event);

// The payload's numbers and enumerators for a person: "type=rejected status=8". Ends in a zero byte.
using Description = std::array<char, 256>;
void describe(const Event& event, Description& out);

template <Slot kSlot, typename Flat>
auto& slot_of(Flat& record) {
  if constexpr (kSlot == Slot::id) return record.id;
  if constexpr (kSlot == Slot::code) return record.code;
  if constexpr (kSlot == Slot::detail) return record.detail;
  if constexpr (kSlot == Slot::status) return record.status;
  if constexpr (kSlot == Slot::value) return record.value;
  if constexpr (kSlot == Slot::extra) return record.extra;
  if constexpr (kSlot == Slot::text) return record.text;
  if constexpr (kSlot == Slot::workload) return record.workload;
  if constexpr (kSlot == Slot::setup) return record.setup;
}

// Puts a payload's fields into their slots of `record`. A missing value is -1.
template <typename Type, typename Flat>
void store_fields(const Type& payload, Flat& record) {
  Type::each_field(payload, [&]<Slot kSlot>(In<kSlot>, const char* /*name*/, const auto& field) {
    auto& slot = slot_of<kSlot>(record);
    using Stored = std::remove_reference_t<decltype(slot)>;
    if constexpr (requires { field.has_value(); }) {
      slot = field ? static_cast<Stored>(*field) : static_cast<Stored>(-1);
    } else {
      slot = static_cast<Stored>(field);
    }
  });
}

}  // namespace cmwatch::v1
