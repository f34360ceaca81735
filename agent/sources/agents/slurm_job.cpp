#include "agent/sources/agents/slurm_job.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "probes/common/child_process.h"
#include "probes/common/clock.h"
#include "probes/events/text.h"
#include "probes/events/time_text.h"

namespace cmwatch {
namespace {

constexpr Nanos kSlurmPatience = 20 * kSecond;
// Agents remember no more, and an older record may be that of another job with the same number.
constexpr Nanos kRemembered = 24 * 3600 * kSecond;
// Twice the default SlurmdTimeout: a job can end this long before Slurm gives up on its node.
constexpr Nanos kLossNoticed = 600 * kSecond;

// One run of a job, of an array's task or of a heterogeneous job's component.
struct Run {
  std::string id{};  // "4711", "4711_3" or "4711+1"
  std::string raw_id{};
  std::string nodes{};
  Nanos start = 0;  // 0: it has not started
  std::optional<Nanos> end{};
  std::string state{};
  std::string sluid{};
  std::string failed_node{};
  bool is_rerun = false;

  bool ended_badly() const { return end && state != "COMPLETED"; }
};

bool is_sluid(std::string_view text) {
  return text.size() == 14 && text.starts_with('s') &&
         text.find_first_not_of("0123456789ABCDEFGHJKMNPQRSTVWXYZ", 1) == std::string_view::npos;
}

bool is_slurm_id(std::string_view text) {
  const auto job = until_any(text, "_+");
  return is_sluid(text) || (is_digits(job) && (job == text || is_digits(text.substr(job.size() + 1))));
}

Nanos time_in(std::string_view text) { return leading_number<std::uint32_t>(text).value_or(0) * kSecond; }

// Takes the first seven fields, which squeue and sacct are asked for alike.
Run take_run(std::string_view& fields) {
  const auto next = [&] { return std::string(trim(take_until(fields, '|'))); };
  Run run{.id = next(), .raw_id = next(), .nodes = next(), .start = time_in(next())};
  const Nanos end = time_in(next());
  run.state = printable(until_any(next(), " "), 32);  // sacct has "CANCELLED by 1000"
  if (const std::string sluid = next(); is_sluid(sluid)) run.sluid = sluid;
  if (run.nodes.starts_with("None")) run.nodes.clear();
  if (end != 0 && end <= wall_now() && run.state != "RUNNING" && run.state != "SUSPENDED") run.end = end;
  // squeue gives the start that it expects, also while it clears up after a run that it has requeued.
  if (run.nodes.empty() || run.state == "PENDING" || (run.state == "COMPLETING" && !run.end)) run.start = 0;
  return run;
}

// Each task's runs, oldest first.
using Tasks = std::map<std::string, std::vector<Run>>;

void add_accounted(Tasks& tasks, const std::string& job) {
  // FailedNode came with 23.02, and the SLUID that names a cgroup with 26.05. sacct refuses a field that it lacks.
  const auto known = output_of({"sacct", "--helpformat"}, kSlurmPatience);
  if (!known) return;  // even this needs accounting, so the next call would only fail as slowly
  const std::string listed =
      output_of({"sacct", "--noheader", "--allocations", "--duplicates", "--parsable2", "--jobs=" + job,
                 fmt::format("--format=JobID,JobIDRaw,NodeList,Start,End,State,{}{}",
                             contains(*known, "OriginalSLUID") ? "OriginalSLUID" : "JobIDRaw",
                             contains(*known, "FailedNode") ? ",FailedNode" : "")},
                kSlurmPatience)
          .value_or({});
  for (std::string_view lines = listed; !lines.empty();) {
    std::string_view fields = take_until(lines, '\n');
    Run run = take_run(fields);
    run.failed_node = trim(fields);
    if (run.start != 0) tasks[run.id].push_back(std::move(run));
  }
  for (auto& [id, runs] : tasks) {
    std::ranges::stable_sort(runs, {}, &Run::start);
    // A job that loses a node and goes on has a record for each size.
    for (std::size_t i = 1; i < runs.size(); ++i) {
      if (runs[i - 1].state != "RESIZING") continue;
      runs[i].start = runs[i - 1].start;
      runs[i].nodes += "," + runs[i - 1].nodes;
      if (runs[i].failed_node.empty()) runs[i].failed_node = runs[i - 1].failed_node;
      runs.erase(runs.begin() + static_cast<std::ptrdiff_t>(--i));
    }
  }
}

// The controller forgets a job minutes after its end, and a run as soon as it is requeued. The database may lag.
Result<> add_queued(Tasks& tasks, const std::string& job) {
  const auto listed =
      output_of({"squeue", "--noheader", "--all", "--states=all", "--jobs=" + job,
                 "--Format=JobArrayID:|,JobID:|,NodeList:|,StartTime:|,EndTime:|,State:|,Sluid:|,RestartCnt:|"},
                kSlurmPatience);
  if (!listed) return listed.error();
  for (std::string_view lines = *listed; !lines.empty();) {
    std::string_view fields = take_until(lines, '\n');
    Run run = take_run(fields);
    run.is_rerun = leading_number(fields).value_or(0) > 0;
    std::vector<Run>& runs = tasks[run.id];
    if (runs.empty() || run.start > runs.back().end.value_or(runs.back().start)) {
      runs.push_back(std::move(run));
    } else if (run.start == runs.back().start) {
      runs.back().is_rerun = run.is_rerun;
      if (!runs.back().end) std::tie(runs.back().end, runs.back().state) = std::tie(run.end, run.state);
    }
  }
  return {};
}

// Null if none lies in the period.
const Run* choose_run(const std::vector<Run>& runs, const RunWanted& wanted) {
  const Run* chosen = nullptr;
  for (const Run& run : runs) {
    const Nanos end = run.end.value_or(kLatestTime);
    if (run.start == 0 || run.start > wanted.until || end < wanted.since) continue;
    if (wanted.latest || chosen == nullptr || !chosen->ended_badly() || run.ended_badly() ||
        chosen->end < wall_now() - kRemembered)
      chosen = &run;
  }
  return chosen;
}

// Gives each agent its node's address, and finds the nodes that Slurm lost during the job.
void ask_about_nodes(SlurmJob& job, std::set<std::string> lost, const AgentDefaults& defaults) {
  const std::string listed =
      output_of({"sinfo", "--noheader", "--all", "--Node", "--format=%N|%o|%T|%H|%E"}, kSlurmPatience).value_or({});
  std::map<std::string_view, std::string_view> nodes;
  for (std::string_view lines = listed; !lines.empty();) {
    std::string_view fields = take_until(lines, '\n');
    const auto name = take_until(fields, '|');
    nodes[name] = fields;
  }
  const Nanos latest = job.end ? *job.end + kLossNoticed : kLatestTime;
  for (AgentTarget& agent : job.agents) {
    std::string_view fields = nodes[agent.name];
    const auto address = take_until(fields, '|');
    const bool is_silent = take_until(fields, '|').ends_with('*');
    const Nanos marked = time_in(take_until(fields, '|'));
    const bool was_lost = contains(fields, "Not responding") || contains(fields, "Node unexpectedly rebooted");
    if (was_lost ? marked >= job.start && marked <= latest : is_silent && wall_now() <= latest) lost.insert(agent.name);
    if (lost.contains(agent.name)) job.lost_hosts.push_back(agent.name);
    if (!address.empty() && address != "(null)") agent.url = agent_at(address, defaults).url;
  }
}

Tasks tasks_of(const std::string& id) {
  ::setenv("SLURM_TIME_FORMAT", "%s", 1);
  const std::string whole(until_any(id, "+"));  // squeue takes no component
  Tasks tasks;
  add_accounted(tasks, whole);
  const auto queued = add_queued(tasks, whole);
  if (whole != id) std::erase_if(tasks, [&](const auto& task) { return task.first != id; });
  if (tasks.empty())
    throw UsageError(fmt::format("Slurm does not know job {} ({}); name its hosts with --agents", id,
                                 queued ? "squeue and sacct list none" : queued.error().message));
  return tasks;
}

}  // namespace

SlurmJob find_slurm_job(std::string_view job, const AgentDefaults& defaults, const RunWanted& wanted) {
  SlurmJob found{.id = std::string(job.starts_with("slurm:") ? after(job, ":") : job), .start = kLatestTime, .end = 0};
  if (!is_slurm_id(found.id))
    throw UsageError(fmt::format(
        "--job {} is not the number of a Slurm job; name its hosts with --agents or --prometheus", printable(job)));
  const Tasks tasks = tasks_of(found.id);
  const std::string forgotten = fmt::format(
      "job {} was requeued, and Slurm no longer knows the run that ended; name that run's hosts with --agents",
      found.id);
  std::string nodes;
  std::set<std::string> failed_nodes;
  const Run* worst = nullptr;  // the first to end badly, or else one that still runs
  const auto rank = [](const Run* run) { return std::tuple(!run->ended_badly(), run->end.has_value(), run->end); };
  for (const auto& [id, runs] : tasks) {
    if (runs.front().is_rerun && !is_sluid(found.id) && wanted.since <= runs.front().start) found.warning = forgotten;
    const Run* run = choose_run(runs, wanted);
    if (run == nullptr) continue;
    found.names.insert(found.names.end(), {id, run->raw_id});
    if (!run->sluid.empty()) found.names.push_back(run->sluid);
    nodes += run->nodes + ",";
    failed_nodes.insert(run->failed_node);
    found.start = std::min(found.start, run->start);
    found.end = found.end && run->end ? std::max(found.end, run->end) : std::nullopt;
    if (worst == nullptr || rank(run) < rank(worst)) worst = run;
    if (run != &runs.back()) found.next_start = std::max(found.next_start.value_or(0), (run + 1)->start);
    if (runs.size() > 1 && runs[runs.size() - 2].end >= wall_now() - kRemembered)
      found.note =
          fmt::format("Job {} ran {} times, and this is the run that began at {}. --since or --until picks another.",
                      id, runs.size(), format_utc(run->start).substr(0, 19) + "Z");
    if (run->state == "COMPLETING")
      found.warning = "job " + id + " is still ending, so Slurm lists only some of its hosts; ask again in a moment";
  }
  if (worst == nullptr) {
    const Run& only = tasks.begin()->second.back();
    throw UsageError(!found.warning.empty()       ? found.warning
                     : only.start != 0            ? "job " + found.id + " did not run between --since and --until"
                     : only.state == "COMPLETING" ? "job " + found.id + " is still ending; ask again in a moment"
                                                  : "job " + found.id + " has not started");
  }
  if (found.next_start < found.end || !found.end) found.next_start.reset();
  found.state = worst->state;
  found.agents = agents_in(nodes, defaults);
  ask_about_nodes(found, std::move(failed_nodes), defaults);
  return found;
}

}  // namespace cmwatch
