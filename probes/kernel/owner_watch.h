// Tells how each process that has made QPs or connections ends. What other processes do goes no further than here.
#pragma once

#include <unordered_map>

#include "probes/common/procfs.h"
#include "probes/events/event.h"

namespace cmwatch::kernel {

class OwnerWatch {
 public:
  // Also takes on the processes that have a device open already.
  void start();
  // In time order. False for a sign that only this watch may see.
  bool admit(Event& event);
  // Once a second. An exit with status 0 is filtered out in the kernel, and shows only in a process that is gone.
  void check(Nanos now, const EventSink& sink);
  // Only root may read another user's wait channels. Each who waits at the listener gets a line "TID FUNCTION" for the
  // processes' main threads, and for their others that are blocked.
  void tell_wait_channels(int listener) const;

 private:
  struct Owner {
    ProcessIdentity who{};
    KilledBy by = KilledBy::unknown;
    bool is_gone = false;
    bool is_doubted = false;  // its end may be among the events that were lost
  };

  void adopt(const ProcessIdentity& who);
  static Event end_of(const Owner& owner, Nanos time, int status);

  std::unordered_map<std::uint32_t, Owner> owners_;
  bool sees_ends_ = false;
};

}  // namespace cmwatch::kernel
