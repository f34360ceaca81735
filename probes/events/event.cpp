#include "probes/events/event.h"

#include "probes/events/stored_event.h"

namespace cmwatch {

Payload Payload::of_kind(Kind kind) {
#define CMWATCH_DEFAULT(number, label, Type, ...) \
  case Kind::label:                               \
    return Type{};
  switch (kind) { CMWATCH_PAYLOADS(CMWATCH_DEFAULT) }
  return Malformed{};
}

bool Payload::operator==(const Payload& other) const {
  bool equal = kind_ == other.kind_;
  if (equal) visit(*this, [&]<typename Type>(const Type& value) { equal = value == *other.as<Type>(); });
  return equal;
}

void keep_texts(const Event& event) {
  const v1::Slots slots = v1::slots_of(event);
  for (const TextId id :
       {event.source.label(), event.destination.label(), event.device, event.process, slots.workload, slots.text})
    id.text();
}

Event coverage_event(Nanos time, Source source, bool up, std::int64_t abilities, TextId why) {
  return {.time = time, .payload = Coverage{source, up, abilities, why}};
}

Event loss_event(Nanos time, Source source, std::int64_t events, TextId why) {
  return {.time = time, .payload = Loss{source, events, why}};
}

}  // namespace cmwatch
