// Adds to a failed verbs call what can be known only at that moment, and drops one that its program gets over.
#pragma once

#include <map>

#include "probes/events/event.h"
#include "probes/events/recent_map.h"

namespace cmwatch::kernel {

class VerbsWatch {
 public:
  // In time order. False for what it takes.
  bool admit(const Event& event);
  // The failures that their programs have not got over.
  void release(Nanos now, const EventSink& sink);
  void keep_texts() const;

 private:
  struct Held {
    Event event;
    std::int64_t registered = -1;  // the most that its process has asked for since, without failing
    bool ended_badly = false;
  };

  RecentMap<std::uint32_t, Event, 1024> openers_;       // by thread: who it was, and its limit, before it could exit
  RecentMap<std::uint32_t, std::int64_t, 1024> asked_;  // by thread
  std::multimap<std::uint32_t, Held> held_;             // by process
};

}  // namespace cmwatch::kernel
