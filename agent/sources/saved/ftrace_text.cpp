#include "agent/sources/saved/ftrace_text.h"

#include <algorithm>
#include <utility>

#include "agent/sources/logs/log_time.h"
#include "probes/events/text.h"
#include "probes/signals/signal.h"

namespace cmwatch {
namespace {

constexpr auto npos = std::string_view::npos;
constexpr std::size_t kLongestWrapped = 1024;

struct TraceLine {
  std::string_view process;
  std::uint32_t tid = 0;
  std::uint32_t pid = 0;
  Nanos time = 0;
  std::string_view tracepoint;
  std::string_view fields;
};

// Where " [003] " starts.
std::size_t find_cpu(std::string_view line) {
  for (auto at = line.find(" ["); at != npos; at = line.find(" [", at + 1)) {
    const auto end = line.find_first_not_of("0123456789", at + 2);
    if (end != npos && end >= at + 5 && line.substr(end).starts_with("] ")) return at;
  }
  return npos;
}

// `trace-cmd report -l` joins the CPU to the flags: "COMM-TID  0d..1.  SECONDS: ". Where " 0d..1." starts.
std::size_t find_joined_cpu(std::string_view line) {
  const auto colon = line.find(": ");
  if (colon == npos) return npos;
  const auto before_time = trim(line.substr(0, line.rfind(' ', colon)));
  const auto at = before_time.rfind(' ');
  const auto word = before_time.substr(at + 1);
  const bool is_cpu = leading_number<std::uint32_t>(word) && contains(word, ".") && word.size() >= 5;
  return is_cpu && contains(before_time.substr(0, at), "-") ? at : npos;
}

// "[INSTANCE: ]COMM-TID [(TGID)] [CPU] [FLAGS] SECONDS: [SYSTEM:]NAME: FIELDS"
std::optional<TraceLine> split(std::string_view line) {
  auto cpu = find_cpu(line);
  if (cpu == npos) cpu = find_joined_cpu(line);
  if (cpu == npos) return std::nullopt;
  TraceLine parts;
  auto task = trim(line.substr(0, cpu));
  std::optional<std::uint32_t> tgid;
  if (const auto open = task.rfind('('); task.ends_with(')') && open != npos) {
    tgid = leading_number<std::uint32_t>(trim(task.substr(open + 1)));
    task = trim(task.substr(0, open));
  }
  const auto dash = task.find_last_not_of("0123456789");
  if (dash == npos || (task[dash] != '-' && task[dash] != ' ')) return std::nullopt;
  const auto tid = leading_number<std::uint32_t>(task.substr(dash + 1));
  parts.process = trim(task.substr(0, dash));
  if (contains(parts.process, ": ")) parts.process = trim(after(parts.process, ": "));

  auto rest = line.substr(cpu);
  auto stamp = take_until(rest, ':');
  stamp.remove_prefix(stamp.rfind(' ') + 1);
  const auto time = take_seconds(stamp);
  if (!tid || !time || !stamp.empty()) return std::nullopt;
  parts.tid = *tid;
  parts.pid = tgid.value_or(*tid);
  parts.time = *time;

  rest = trim(rest);
  const auto name = take_until(rest, ' ');
  parts.tracepoint = name.substr(0, name.rfind(':'));
  parts.tracepoint.remove_prefix(parts.tracepoint.rfind(':') + 1);
  parts.fields = trim(rest);
  return parts;
}

// Whoever sets a kprobe names it, so it is known by its symbol: "(SYMBOL+0x0/0x50 [ib_cm])", "(CALLER+0x10 <- SYMBOL)".
const signals::Signal* signal_of(const TraceLine& line) {
  for (const auto& signal : signals::tracepoints()) {
    if (line.tracepoint == signal.name) return &signal;
  }
  const auto place = until_any(after(line.fields, "("), ")");
  const bool returns = contains(place, "<- ");
  const auto symbol = until_any(returns ? after(place, "<- ") : place, "+. ");
  for (const auto& signal : signals::kprobes()) {
    if (symbol == signal.function && returns == signal.is_return_probe()) return &signal;
  }
  return nullptr;
}

}  // namespace

bool FtraceParser::parse(std::string_view text, const EventSink& sink) {
  const auto line = split(text);
  if (!line && parse_remark(text)) return true;
  if (!line) {  // a mail program may have broken the line before it
    if (unfinished_.empty() || unfinished_.size() + text.size() > kLongestWrapped) return false;
    return parse(std::exchange(unfinished_, {}).append(" ").append(text), sink);
  }
  give_up_on_wrapped(sink);
  announce(line->time, sink);
  last_time_ = line->time;
  const signals::Signal* signal = signal_of(*line);
  if (signal == nullptr) return true;
  const Source source = signal->is_kprobe() ? Source::kprobe : Source::tracefs;
  signals::Hit hit{{.time = line->time,
                    .origin = signal->is_kprobe() ? Origin::kprobe : Origin::tracefs,
                    .pid = line->pid,
                    .tid = line->tid,
                    .process = line->process == "<...>" ? "" : printable(line->process, 64)}};
  const signals::TextFields fields(line->fields);
  signal->read(fields, hit);
  if (!fields.complete()) {
    unfinished_ = text;
    unfinished_at_ = line->time;
    return true;
  }
  // Only a hit shows that a signal was on.
  std::int64_t& proven = signal->is_kprobe() ? kprobe_abilities_ : tracepoint_abilities_;
  if ((signal->ability & ~proven) != 0) sink(coverage_event(line->time, source, true, proven |= signal->ability));
  if (hit.wanted) sink(hit.event);
  return true;
}

// A stall is a silence, so the clock runs to the last line, whether or not we use it.
void FtraceParser::finish(const EventSink& sink) {
  give_up_on_wrapped(sink);
  if (last_time_ != 0) sink({.time = last_time_, .origin = Origin::tracefs});
}

void FtraceParser::give_up_on_wrapped(const EventSink& sink) {
  if (!std::exchange(unfinished_, {}).empty())
    sink(loss_event(unfinished_at_, Source::tracefs, 1, "a line of the trace is cut short"));
}

void FtraceParser::announce(Nanos time, const EventSink& sink) {
  if (!std::exchange(announced_, true)) sink(coverage_event(time, Source::tracefs, true));
  if (lost_ > 0) sink(loss_event(time, Source::tracefs, std::exchange(lost_, 0), "the trace buffer overflowed"));
  if (std::exchange(gap_, false)) sink(loss_event(time, Source::tracefs, 0, "the trace buffer overflowed"));
}

bool FtraceParser::parse_remark(std::string_view line) {
  const auto count_at = [](std::string_view text) {
    return std::clamp<std::int64_t>(leading_number<std::int64_t>(text).value_or(0), 0, kLongestDuration);
  };
  const auto add_lost = [&](std::int64_t events) {
    lost_ = std::min(lost_ + std::max<std::int64_t>(events, 0), kLongestDuration);
  };
  if (line.starts_with("# entries-in-buffer/entries-written: ")) {
    const auto counts = after(line, ": ");
    add_lost(count_at(after(counts, "/")) - count_at(counts));
    return true;
  }
  // "CPU:0 [LOST 12 EVENTS]", "CPU:0 [12 EVENTS DROPPED]", or either without the number.
  if (line.starts_with("CPU:") && contains(line, "EVENTS")) {
    const auto inside = after(line, "[");
    const std::int64_t count = count_at(inside.starts_with("LOST ") ? after(inside, " ") : inside);
    add_lost(count);
    gap_ = gap_ || count == 0;
    return true;
  }
  return line.starts_with("# tracer: ") || (line.starts_with("cpus=") && leading_number(after(line, "=")));
}

}  // namespace cmwatch
