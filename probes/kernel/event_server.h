// Serves the backlog on a Unix socket. It never reads from a client and never waits for one.
#pragma once

#include <poll.h>

#include <string>
#include <vector>

#include "probes/common/handle.h"
#include "probes/kernel/backlog.h"

namespace cmwatch::kernel {

class EventServer {
 public:
  EventServer(UniqueFd listener, std::size_t backlog_bytes);

  void publish(const Event& event) { backlog_.append(event); }
  // Says that nothing older than `time` will follow. Each reader hears it once it has had all events.
  void tick(Nanos time);
  void add_descriptors(std::vector<pollfd>& descriptors) const;
  // Accepts new readers and writes what each will take.
  void serve();

 private:
  struct Reader {
    UniqueFd socket;
    std::string unsent;
    std::uint64_t next = 1;
    bool tick_due = true;
  };

  bool write_to(Reader& reader) const;

  UniqueFd listener_;
  Backlog backlog_;
  std::uint64_t instance_;
  Nanos tick_time_ = 0;
  std::vector<Reader> readers_;
};

}  // namespace cmwatch::kernel
