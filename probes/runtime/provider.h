// The boundary to the LTTng module. The module is loaded on first use, so a process that never traces pays nothing.
#pragma once

#include "probes/events/address.h"
#include "probes/events/stored_event.h"

#define CMWATCH_EXPORT __attribute__((visibility("default")))

namespace cmwatch::runtime {

// The version of the recording format, stored in every host event.
inline constexpr int kRecordingVersion = 2;

// For an empty string, babeltrace 2.0.4 prints the value that the field had in an earlier event.
inline constexpr std::string_view kNoText = "-";
inline const char* never_empty(const char* text) { return *text != '\0' ? text : kNoText.data(); }

// What names a connection in every event.
struct Label {
  std::uint64_t id = 0;
  Origin origin = Origin::engine;
  AddressText source{};
  AddressText destination{};
  std::array<char, 64> device{};
};

// The rest of an application's event, in the slots that payloads.h gives its fields.
struct Record {
  Kind kind = Kind::tick;
  std::int32_t code = 0;
  std::int32_t detail = 0;
  std::int32_t status = 0;
  std::int64_t value = 0;
  std::int64_t extra = 0;
  std::uint32_t tid = 0;
};

template <typename Type>
Record record_of(const Type& payload, std::uint32_t tid = 0) {
  Record record{.kind = PayloadTraits<Type>::kind, .tid = tid};
  v1::store_fields(payload, record);
  return record;
}

struct Self {
  std::uint32_t pid = 0;
  std::string name;
  std::string workload;
};

struct Provider {
  bool (*recording)();
  void (*emit)(const Self&, const Label&, const Record&);
  bool (*records_host)();
  void (*emit_host_event)(const v1::Record&, const char* fields);
  bool (*owns_descriptor)(int fd);
  void (*before_fork)();
  void (*after_fork)(bool child);
  void (*await_command)();  // returns once LTTng is not in the middle of a command from its daemon
};

}  // namespace cmwatch::runtime

extern "C" CMWATCH_EXPORT const cmwatch::runtime::Provider cmwatch_provider_1;
