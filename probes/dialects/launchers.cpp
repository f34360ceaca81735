// How a job's processes ended, as srun, slurmstepd, mpirun, torchrun, PyTorch, DeepEP and the kernel say.
#include <csignal>
#include <cstring>

#include "probes/dialects/dialects.h"
#include "probes/dialects/words.h"

namespace cmwatch::dialect {
namespace {

constexpr int exited_with(int status) { return (status & 0xff) << 8; }

// "srun: error: HOST: task 57: Segmentation fault (core dumped)"
Parsed parse_srun(std::string_view text) {
  Statement task{.program = "task", .host = until_any(text, ":")};
  const auto how = after(after(text, ": task"), ": ");
  if (how.empty() || contains(task.host, " ")) return std::nullopt;
  if (task.host.find_first_of("[,") != std::string_view::npos) return task.as(Role::harmless);  // several at once
  if (how.starts_with("Out Of Memory")) return task.says(Sign::process_out_of_memory, SIGKILL);
  if (const auto status = number_after(how, "Exited with exit code"))
    return task.says(Sign::process_ended, exited_with(*status));
  for (const int signal : {SIGKILL, SIGSEGV, SIGABRT, SIGBUS, SIGTERM, SIGILL, SIGFPE, SIGINT}) {
    if (how.starts_with(sigdescr_np(signal))) return task.says(Sign::process_ended, signal);
  }
  return task.as(Role::harmless);
}

// These two are about any process, which may never have used RDMA.
Parsed parse_segfault(std::string_view text) {
  const auto who = word_before(text, "]: segfault at ");
  if (!contains(who, "[")) return std::nullopt;
  const Statement crashed{.program = until_any(who, "["),
                          .pid = leading_number<std::uint32_t>(after(who, "[")).value_or(0)};
  return crashed.says(Sign::process_ended, SIGSEGV).guessed();
}

Parsed parse_oom_kill(std::string_view text) {
  const auto rest = after(text, "ut of memory: Killed process ");
  if (rest.empty()) return std::nullopt;
  const Statement victim{.program = word_after(rest, "(", ")"), .pid = leading_number<std::uint32_t>(rest).value_or(0)};
  return victim.says(Sign::process_out_of_memory, SIGKILL).guessed();
}

Parsed parse(std::string_view text) {
  if (auto crash = parse_segfault(text)) return crash;  // by far the most common
  Statement task{.program = "task"};
  if (const auto rest = after(text, "srun: error: "); !rest.empty()) return parse_srun(rest);
  if (contains(text, " CANCELLED AT ")) {
    task.host = word_after(text, " ON ");
    return task.says(Sign::process_stopped, SIGTERM);
  }
  if (const auto signal = number_after(text, "exited on signal");
      signal && contains(text, "noticed that process rank")) {
    task.host = word_after(text, " on node ");
    task.pid = static_cast<std::uint32_t>(number_after(text, "with PID").value_or(0));
    return task.says(Sign::process_ended, *signal & 0x7f);
  }
  if (contains(text, "Root Cause (first observed failure)")) return task.as(Role::root_cause);
  if (const auto host = word_after(text, "host      :"); !host.empty()) {
    task.host = until_any(host, ".");
    return task.as(Role::names_host);
  }
  if (const auto code = number_after(text, "exitcode  :")) {
    task.pid = static_cast<std::uint32_t>(number_after(text, "(pid:").value_or(0));
    return task.says(Sign::process_ended, *code < 0 ? -(*code % 128) : exited_with(*code)).as(Role::closing);
  }
  if (contains(text, "DeepEP ") && contains(text, " timeout"))
    return Statement{.program = "deepep"}.says(Sign::collective_timed_out).as(Role::echo);
  if (contains(text, "Watchdog caught collective operation timeout"))
    return Statement{.program = "nccl"}.says(Sign::collective_timed_out).as(Role::echo);
  return parse_oom_kill(text);
}

}  // namespace

const Dialect kLaunchers{
    Speaker::job, parse,
    "srun: error: |CANCELLED AT |noticed that process|Root Cause (first|host      :|exitcode  :|Watchdog caught|"
    "DeepEP |Killed process |segfault at "};

}  // namespace cmwatch::dialect
