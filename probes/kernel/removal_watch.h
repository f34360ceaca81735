// Notices a device removal that does not finish, and finds the processes that keep the device open.
#pragma once

#include <map>
#include <string>

#include "probes/events/event.h"

namespace cmwatch::kernel {

class RemovalWatch {
 public:
  void observe(const Event& event);
  // Yields one removal_held for each removal that has become overdue.
  void check(Nanos now, const EventSink& sink);

 private:
  struct Removal {
    Nanos began = 0;
    std::uint64_t cm_generation = 0;
  };
  std::map<std::string, Removal> pending_;
};

}  // namespace cmwatch::kernel
