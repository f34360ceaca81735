// The agent's end of the kernel probe's socket. Each event is counted once across reconnects and restarts.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "probes/common/handle.h"
#include "probes/events/wire.h"

namespace cmwatch {

// The last event that was counted. Instance 0 means that no probe has been heard yet.
struct ProbeCursor {
  std::uint64_t instance = 0;
  std::uint64_t sequence = 0;
};

class ProbeClient {
 public:
  // Only a socket that `owner` serves is believed.
  ProbeClient(std::string socket, ProbeCursor resume, uid_t owner = 0);

  // -1 while disconnected.
  int fd() const { return connection_.get(); }
  // Connects if it is time to, then yields what has arrived. Never blocks.
  void poll(const EventSink& sink);
  ProbeCursor cursor() const { return cursor_; }

 private:
  void connect(const EventSink& sink);
  void drain(const EventSink& sink);
  void disconnect(const EventSink& sink, const std::string& why);
  void accept_instance(std::uint64_t instance, const EventSink& sink);
  void accept_frame(wire::Frame& frame, const EventSink& sink);
  void report_down(const EventSink& sink, const std::string& why);
  void report(Event coverage, const EventSink& sink);

  std::string socket_;
  ProbeCursor cursor_;
  uid_t owner_;
  UniqueFd connection_;
  wire::Decoder decoder_;
  std::uint64_t delivered_ = 0;  // trails the cursor while older events rebuild state
  bool first_ever_ = false;      // what the probe dropped before any agent ran is no loss
  std::optional<Nanos> last_attempt_;
  Nanos last_read_ = 0;
  Nanos latest_event_ = 0;
  std::map<Source, Event> probe_coverage_;  // what the probe last said
  std::map<Source, Event> reported_;        // and what the sink last heard
  bool coverage_differs_ = false;
};

}  // namespace cmwatch
