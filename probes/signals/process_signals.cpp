#include "probes/signals/kprobe_arguments.h"
#include "probes/signals/signal.h"

namespace cmwatch::signals {
namespace {

void exiting(const Fields& fields, Hit& hit) {
  hit.event.payload = ProcessSign{ProcessNews::exiting, hit.event.tid, fields.int32({"status"})};
}

void signalled(const Fields& fields, Hit& hit) {
  hit.event.payload = ProcessSign{ProcessNews::signalled, fields.uint32({"pid"}), fields.int32({"sig"})};
}

void chosen(const Fields& fields, Hit& hit) {
  hit.event.payload = ProcessSign{ProcessNews::chosen_by_oom_killer, fields.uint32({"pid"})};
}

}  // namespace

// do_group_exit and signal_deliver would show SIGKILL for the other threads of any process that ends.
std::span<const Signal> process_signals() {
  static const std::vector<Signal> signals{
      {.module = "ib_core",
       .name = "cmwatch_exit",
       .read = exiting,
       .ability = ability::kProcessEnds,
       .filter = "status != 0",
       .function = "do_exit",
       .arguments = {"status=" + argument(1) + ":s32"}},
      {.system = "signal",
       .name = "signal_generate",
       .read = signalled,
       .optional = true,
       .filter = "sig == 9 || sig == 15 || sig == 2"},
      {.system = "oom", .name = "mark_victim", .read = chosen, .optional = true},
  };
  return signals;
}

}  // namespace cmwatch::signals
