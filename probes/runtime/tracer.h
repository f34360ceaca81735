// The process's way into LTTng. The first call loads it; without it, events are dropped. Linking it would add threads,
// and a wait for the session daemon, to every process, and would register the agent before it has dropped root.
#pragma once

#include "probes/runtime/provider.h"

namespace cmwatch::runtime {

// Whether emit() would keep an event.
CMWATCH_EXPORT bool recording() noexcept;
CMWATCH_EXPORT void emit(const Label& label, const Record& record) noexcept;
// False until the daemon has taken this process into the agent's session. It may wait for the daemon.
CMWATCH_EXPORT bool await_host_recording() noexcept;
// False if there is no such session any more.
CMWATCH_EXPORT bool record_host_event(const v1::Record& record, const char* fields) noexcept;
// Inline, since an event's texts are numbers into its own program's table.
inline bool record_host_event(const Event& event) {
  std::array<AddressText, 2> room;
  v1::Description fields;
  v1::describe(event, fields);
  return record_host_event(v1::flatten(event, room), fields.data());
}
// Opens the LTTng module now without loading it, for a process that is about to lose the right to.
CMWATCH_EXPORT void pin_provider();
// Whether the application must be kept from closing `fd`. Does not load LTTng.
CMWATCH_EXPORT bool guards_descriptor(int fd) noexcept;
// A label with a number that no other id of this process has.
CMWATCH_EXPORT Label new_label(Origin origin) noexcept;
// Where this library is; the private modules are beside it or in "cmwatch" below.
CMWATCH_EXPORT std::string find_module(const std::string& file);

// The engine traces its own ids. While one of these lives on a thread, the preload probe passes calls through.
class CMWATCH_EXPORT EngineScope {
 public:
  EngineScope() noexcept;
  EngineScope(const EngineScope&) = delete;
  EngineScope& operator=(const EngineScope&) = delete;
  ~EngineScope();

  static bool active() noexcept;
};

}  // namespace cmwatch::runtime
