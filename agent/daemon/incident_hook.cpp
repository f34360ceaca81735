#include "agent/daemon/incident_hook.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "probes/common/child_process.h"
#include "probes/common/clock.h"
#include "probes/common/files.h"
#include "probes/events/text.h"

namespace cmwatch {

IncidentHook::IncidentHook(const Config& config, Monitor& monitor, LogWriter& log)
    : config_(config), monitor_(monitor), log_(log) {
  if (config_.hook.empty()) return;
  for (const char* result : {"ok", "failed", "timed_out", "skipped"}) monitor_.count(Metric::hook_runs, {result}, 0);
}

void IncidentHook::start(Gravity gravity, std::string input) {
  if (config_.hook.empty()) return;
  const Nanos now = monotonic_now();
  const bool cools_down = std::any_of(last_start_.lower_bound(gravity), last_start_.end(),
                                      [&](const auto& run) { return now - run.second < config_.hook_cooldown; });
  if (cools_down || (running_ && running_for_ >= gravity)) {
    log_.note(Severity::info, "the hook is skipped: it is still running or cooling down");
    return monitor_.count(Metric::hook_runs, {"skipped"});
  }
  thread_ = {};
  last_start_[gravity] = now;
  running_for_ = gravity;
  launch(std::move(input));
}

void IncidentHook::start_at_end(std::string input) {
  if (config_.hook.empty()) return;
  if (thread_.joinable()) thread_.join();
  last_start_.clear();  // or a fault that returns at once would find the node undrained
  running_for_ = Gravity::of_a_program;
  launch(std::move(input));
}

void IncidentHook::launch(std::string input) {
  running_ = true;
  thread_ = std::jthread([this, input = std::move(input)](const std::stop_token& stop) {
    const auto [result, problem] = run(input, stop);
    log_.note(problem.empty() ? Severity::info : Severity::warning, "the hook " + (problem.empty() ? "ran" : problem));
    monitor_.count(Metric::hook_runs, {result});
    running_ = false;
  });
}

std::pair<const char*, std::string> IncidentHook::run(const std::string& input, const std::stop_token& stop) const {
  // A file in memory, so that a hook that never reads cannot block us, and a full disk does not matter.
  const UniqueFd file(memfd_create("incident", MFD_CLOEXEC));
  if (!file || !write_all(file.get(), input) || lseek(file.get(), 0, SEEK_SET) != 0) {
    return {"failed", errno_error("failed: cannot prepare its input").message};
  }
  // Sealed at a size, so that a hook that writes without end fills no memory.
  const UniqueFd errors(memfd_create("hook-errors", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  const bool is_bounded =
      errors && ftruncate(errors.get(), 1 << 20) == 0 && fcntl(errors.get(), F_ADD_SEALS, F_SEAL_GROW) == 0;
  const auto said = [&] {
    const std::string start = written_to(errors.get(), 400);
    const auto text = trim(std::string_view(start).substr(0, start.find('\0')));
    return text.empty() ? "" : ": " + std::string(text);
  };
  auto hook = ChildProcess::spawn(
      config_.hook, {.input = file.get(), .errors = is_bounded ? errors.get() : -1, .quiet = true, .own_group = true});
  if (!hook) return {"failed", "failed: " + hook.error().message};
  const Nanos deadline = monotonic_now() + config_.hook_timeout;
  while (!stop.stop_requested() && monotonic_now() < deadline) {
    const auto status = hook->wait(100 * kMillisecond);
    if (!status) continue;
    if (WIFSIGNALED(*status)) return {"failed", "died of signal " + std::to_string(WTERMSIG(*status)) + said()};
    if (WEXITSTATUS(*status) != 0)
      return {"failed", "failed with status " + std::to_string(WEXITSTATUS(*status)) + said()};
    return {"ok", ""};
  }
  hook->stop(kSecond);
  return {"timed_out", stop.stop_requested() ? "was stopped, for a worse incident or with the agent"
                                             : "was killed after " + format_duration(config_.hook_timeout)};
}

}  // namespace cmwatch
