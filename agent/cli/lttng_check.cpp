#include <sys/wait.h>

#include <csignal>

#include "agent/cli/checklist.h"
#include "agent/sources/lttng/ctf_reader.h"
#include "agent/sources/lttng/own_recording.h"
#include "agent/sources/lttng/session_daemon.h"
#include "probes/runtime/tracer.h"

namespace cmwatch {
namespace {

// A daemon of another release may accept a session, and then refuse the program.
Result<> trace_one_event() try {
  OwnRecording recording(std::nullopt);
  // The end of a destroy that never began counts for nothing in an agent that hears it too.
  if (runtime::recording()) runtime::emit(runtime::new_label(Origin::engine), runtime::record_of(DestroyEnded{}));
  recording.finish();
  for (const std::string& trace : find_traces(recording.path())) {
    std::vector<Event> events;
    if (CtfReader::open(trace, TraceClock::wall).or_throw().read(events, 1)) return {};
  }
  return Error{"the session daemon did not record it"};
} catch (const std::exception& error) {
  return Error{error.what()};
}

}  // namespace

void check_lttng(Checklist& report) {
  const bool is_shared = system_daemon_reachable() || geteuid() == 0;
  std::signal(SIGPIPE, SIG_IGN);  // a daemon of another release hangs up
  if (const auto traced = trace_one_event(); !traced) {
    return report.warn(
        "LTTng",
        "an event could not be traced (" + traced.error().message +
            "): there is no recording and no `cmwatch run`; the kernel's signals, faults and metrics work",
        "install lttng-tools 2.13, or stop a session daemon of another release");
  }
  if (is_shared) return report.ok("LTTng", "an event was traced and read back: all users' applications are seen");
  report.warn("LTTng", "no root session daemon within reach: only this user's applications are seen",
              "start lttng-sessiond as root, and join the group `tracing`");
}

}  // namespace cmwatch
