#include "agent/sources/saved/ftrace_text.h"

#include <algorithm>
#include <array>
#include <utility>

#include "agent/sources/saved/log_time.h"
#include "probes/events/address.h"
#include "probes/events/status.h"
#include "probes/events/text.h"

namespace cmwatch {
namespace {

constexpr auto npos = std::string_view::npos;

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

std::string_view word_after(std::string_view text, std::string_view marker) {
  return until_any(after(text, marker), " ,");
}

std::string endpoint(std::string_view text) {
  const bool unset = !contains(text, ":") || (is_wildcard(text) && port_of(text) == "0");
  return unset ? std::string() : printable(text, 64);
}

struct Mapping {
  std::string_view tracepoint;
  Kind kind;
  int code = 0;
};

constexpr std::array<Mapping, 24> kMappings{{
    {"cm_id_attach", Kind::cm_attach},
    {"cm_event_handler", Kind::cm_event},
    {"cm_event_done", Kind::cm_event_done},
    {"cm_send_req", Kind::cm_send, number(Message::req)},
    {"cm_send_rep", Kind::cm_send, number(Message::rep)},
    {"cm_send_rtu", Kind::cm_send, number(Message::rtu)},
    {"cm_send_rej", Kind::cm_send, number(Message::rej)},
    {"cm_send_sidr_req", Kind::cm_send, number(Message::sidr_req)},
    {"cm_send_sidr_rep", Kind::cm_send, number(Message::sidr_rep)},
    {"cm_qp_create", Kind::cm_qp_create},
    {"cm_disconnect", Kind::cm_disconnect},
    {"cm_id_destroy", Kind::cm_destroy},
    {"cm_add_one", Kind::cm_device_added},
    {"cm_remove_one", Kind::cm_device_removed},
    {"icm_send_rej", Kind::cm_reject_reason},
    {"icm_issue_rej", Kind::cm_no_listener, kRejectIssued},
    {"icm_no_listener_err", Kind::cm_no_listener, kNoListener},
    {"icm_staleconn_err", Kind::cm_no_listener, kStaleConnection},
    {"xprtrdma_inline_thresh", Kind::inline_thresh},
    {"xprtrdma_connect", Kind::rpcrdma_transport},
    {"xprtrdma_disconnect", Kind::rpcrdma_transport},
    {"xprtrdma_device_removal", Kind::rpcrdma_transport},
    {"cm_sent_dreq", Kind::cm_send, number(Message::dreq)},
    {"cm_sent_drep", Kind::cm_send, number(Message::drep)},
}};

// By name, or by number where the tool could not resolve the name.
template <typename Enum>
std::optional<int> enumerator(std::string_view word) {
  if (word.starts_with("0x")) return leading_number(word.substr(2), 16);
  const auto known = from_name<Enum>(lower_case(word));
  return known ? number(*known) : leading_number(word);
}

bool assign(std::int32_t& field, std::optional<int> value) {
  field = value.value_or(0);
  return value.has_value();
}

void read_rpcrdma(const TraceLine& line, Event& event) {
  if (line.tracepoint.ends_with("removal")) {
    event.text = "removal";
    event.device = printable(word_after(line.fields, "device "), 64);
    event.destination = endpoint(word_after(line.fields, "disconnecting "));
    return;
  }
  const auto peer = word_after(line.fields, "peer=");
  event.text = after(line.tracepoint, "_");
  event.destination = endpoint(join_host_port(host_of(peer), port_of(peer)));
  event.status = leading_number(after(line.fields, "rc=")).value_or(0);
}

// False if the line is cut short.
bool read_fields(const TraceLine& line, Event& event) {
  const auto text = line.fields;
  if (text.starts_with("cm.id=")) {
    event.id = leading_number<std::uint32_t>(after(text, "=")).value_or(0);
    event.source = endpoint(word_after(text, " src="));
    event.destination = endpoint(word_after(text, " dst="));
    if (!contains(text, " tos=") && !contains(text, " device=")) return false;
  }
  const auto tail = after(after(text, " tos="), " ");
  switch (event.kind) {
    case Kind::cm_event:
      return assign(event.code, leading_number(after(tail, "("))) &&
             assign(event.status, leading_number(after(tail, "/"))) && contains(tail, ")");
    case Kind::cm_event_done:
      return assign(event.code, enumerator<CmEvent>(until_any(tail, " "))) &&
             assign(event.status, leading_number(after(tail, "returns ")));
    case Kind::cm_qp_create:
      return assign(event.status, leading_number(after(tail, " rc=")));
    case Kind::cm_reject_reason: {
      const auto reason = word_after(text, "reason=");
      return assign(event.status, enumerator<RejectReason>(reason.starts_with("REJ_") ? after(reason, "_") : reason));
    }
    case Kind::cm_attach:
    case Kind::cm_device_added:
    case Kind::cm_device_removed:
      event.device = printable(word_after(text, event.kind == Kind::cm_attach ? "device=" : "name="), 64);
      return !event.device.empty();
    case Kind::inline_thresh: {
      const auto sizes = after(text, "neg send/recv=");
      event.source = endpoint(until_any(text, " "));
      event.destination = endpoint(word_after(text, "-> "));
      event.value = leading_number(sizes).value_or(0);
      event.extra = leading_number(after(sizes, "/")).value_or(0);
      return !sizes.empty();
    }
    case Kind::rpcrdma_transport:
      read_rpcrdma(line, event);
      return true;
    default:
      return event.kind == Kind::cm_no_listener || text.starts_with("cm.id=");
  }
}

}  // namespace

bool FtraceParser::parse(std::string_view text, const EventSink& sink) {
  const auto line = split(text);
  if (!line) return parse_remark(text);
  announce(line->time, sink);
  Event event{.time = line->time, .origin = Origin::tracefs, .pid = line->pid, .tid = line->tid};
  const auto* mapping = std::find_if(kMappings.begin(), kMappings.end(),
                                     [&](const Mapping& known) { return known.tracepoint == line->tracepoint; });
  if (mapping != kMappings.end()) {
    event.kind = mapping->kind;
    event.code = mapping->code;
    if (!read_fields(*line, event))
      event = loss_event(line->time, Source::tracefs, 1, "a line of the trace is cut short");
  } else if (!parse_kprobe(line->fields, event, sink)) {
    return true;
  }
  if (line->process != "<...>") event.process = printable(line->process, 64);
  sink(event);
  return true;
}

void FtraceParser::announce(Nanos time, const EventSink& sink) {
  if (!std::exchange(announced_, true)) sink(coverage_event(time, Source::tracefs, true));
  if (lost_ > 0) sink(loss_event(time, Source::tracefs, std::exchange(lost_, 0), "the trace buffer overflowed"));
  if (std::exchange(gap_, false)) sink(loss_event(time, Source::tracefs, 0, "the trace buffer overflowed"));
}

bool FtraceParser::parse_remark(std::string_view line) {
  if (line.starts_with("# entries-in-buffer/entries-written: ")) {
    const auto counts = after(line, ": ");
    const std::int64_t kept = leading_number<std::uint32_t>(counts).value_or(0);
    lost_ += std::max<std::int64_t>(leading_number<std::uint32_t>(after(counts, "/")).value_or(0) - kept, 0);
    return true;
  }
  // "CPU:0 [LOST 12 EVENTS]", "CPU:0 [12 EVENTS DROPPED]", or either without the number.
  if (line.starts_with("CPU:") && contains(line, "EVENTS")) {
    const auto inside = after(line, "[");
    const auto count = leading_number<std::uint32_t>(inside.starts_with("LOST ") ? after(inside, " ") : inside);
    lost_ += count.value_or(0);
    gap_ = gap_ || !count;
    return true;
  }
  return line.starts_with("# tracer: ") || (line.starts_with("cpus=") && leading_number(after(line, "=")));
}

// Whoever sets a kprobe names it and its arguments, so only the symbol and the arguments' order are known.
bool FtraceParser::parse_kprobe(std::string_view text, Event& event, const EventSink& sink) {
  const auto place = until_any(after(text, "("), ")");
  const auto symbol_in = [](std::string_view words) { return until_any(words, "+. "); };
  std::int64_t proven = 0;
  if (contains(place, "<- ")) {
    if (symbol_in(after(place, "<- ")) != "cm_destroy_id") return false;
    event.kind = Kind::cm_destroy_return;
    proven = ability::kDestroyReturn;
  } else if (symbol_in(place) == "cm_destroy_id") {
    event.kind = Kind::cm_destroy_enter;
    proven = ability::kDestroyEntry;
  } else if (symbol_in(place) == "cm_destroy_id_wait_timeout") {
    const auto first = after(after(text, ")"), "=");
    event.kind = Kind::cm_destroy_timeout;
    event.id = leading_number<std::uint64_t>(first.starts_with("0x") ? first.substr(2) : first, 16).value_or(0);
    event.code = enumerator<CmState>(word_after(first, "=")).value_or(-1);
    proven = ability::kTimeouts;
  } else {
    return false;
  }
  event.origin = Origin::kprobe;
  if ((kprobe_abilities_ & proven) == 0) {
    kprobe_abilities_ |= proven;
    sink(coverage_event(event.time, Source::kprobe, true, kprobe_abilities_));
  }
  return true;
}

}  // namespace cmwatch
