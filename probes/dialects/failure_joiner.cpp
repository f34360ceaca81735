#include "probes/dialects/failure_joiner.h"

#include <arpa/inet.h>

#include <algorithm>

#include "probes/events/address.h"
#include "probes/events/text.h"

namespace cmwatch::dialect {
namespace {

// A driver's line and its consumer's are printed together, but syslog rounds to seconds.
constexpr Nanos kSameCall = kSecond;
// No consumer gives up on a silent peer sooner.
constexpr Nanos kShortestSilence = kSecond;
constexpr Nanos kShortLife = 60 * kSecond;
constexpr std::size_t kMaxHeld = 64;
constexpr std::size_t kLongestName = 64;
constexpr std::size_t kLongestQuote = 400;
constexpr std::size_t kLongestNote = 300;

bool is_recovery(Sign sign) {
  return sign == Sign::peer_answered || sign == Sign::device_recovered || sign == Sign::has_address;
}
bool is_flush(const LoggedSign& s) { return s.sign == Sign::completion_failed && s.status == completion::kFlushed; }

bool breaks_connection(Sign sign) {
  return sign == Sign::completion_failed || sign == Sign::async_event || sign == Sign::connection_timed_out;
}

// In the spelling of all other events; empty unless it is an address or a host's name.
std::string endpoint_of(std::string_view host, std::string_view port) {
  std::string text(until_any(host, "%").substr(0, kLongestName));
  if (in6_addr address{}; ::inet_pton(AF_INET6, text.c_str(), &address) == 1) {
    if (IN6_IS_ADDR_UNSPECIFIED(&address)) return {};
    AddressText spelled{};
    text = ::inet_ntop(AF_INET6, &address, spelled.data(), spelled.size());
    if (IN6_IS_ADDR_V4MAPPED(&address)) text = after(text, "::ffff:");
  } else if (text.empty() ||
             lower_case(text).find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789.-_") != text.npos) {
    return {};
  }
  const bool is_numeric = text.find_first_not_of("0123456789.") == text.npos;
  if (in_addr address{}; is_numeric && ::inet_pton(AF_INET, text.c_str(), &address) != 1) return {};
  if (const auto known = leading_number<std::uint16_t>(port)) return join_host_port(text, std::to_string(*known));
  return contains(text, ":") ? "[" + text + "]" : text;
}

std::string peer_of(const Statement& statement) {
  if (statement.peer_lid != 0) return "LID " + std::to_string(statement.peer_lid);
  if (statement.peer.empty() && statement.peer_rank != kNoRank) return "rank-" + std::to_string(statement.peer_rank);
  return endpoint_of(statement.peer, statement.port);
}

void add_note(std::string& notes, std::string_view note) {
  if (notes.size() < kLongestNote && !contains(notes, note)) notes.append(notes.empty() ? "" : "; ").append(note);
}

void fill(auto& missing, const auto& known) {
  if (missing.empty()) missing = known;
}

}  // namespace

FailureJoiner::Taken FailureJoiner::add(const Statement& statement, Speaker speaker, const LogEntry& entry,
                                        Output& out) {
  release(entry.time, out);
  if (statement.role == Role::harmless) return Taken::yes;
  if (statement.role == Role::hint) return Taken::as_hint;
  const bool of_job = speaker == Speaker::job;
  Failure failure{
      .event = {.time = entry.time,
                .origin = of_job ? Origin::log : Origin::kmsg,
                .pid = statement.pid != 0 || !of_job ? statement.pid : entry.pid,
                .source = endpoint_of(statement.source, {}),
                .destination = peer_of(statement),
                .device = printable(until_any(statement.device, " ,;\"')"), kLongestName),
                .process = printable(statement.program, kLongestName),
                .workload = of_job ? printable(entry.workload, 2 * kLongestName) : ""},
      .sign = {statement.sign,
               statement.outcome,
               statement.side,
               statement.status,
               statement.count,
               {},
               statement.call,
               statement.is_guess},
      .key = key_of(statement, speaker, entry),
      .site = printable(statement.site),
      .quote = statement.quote.empty() ? printable(entry.message, kLongestQuote) : printable(statement.quote, 4096),
      .note = printable(statement.note, kLongestNote),
      .advice = printable(statement.advice, kLongestQuote),
      .tag = entry.tag,
      .speaker = speaker,
      .role = statement.role,
      .timed = entry.timed,
      .is_timed_by_gap = statement.is_timed_by_gap};
  if (speaker == Speaker::driver) failure.event.device = failure.key;
  if (statement.rank != kNoRank && !contains(entry.workload, "rank:"))
    failure.event.workload =
        failure.event.workload.text() + (entry.workload.empty() ? "rank:" : " rank:") + std::to_string(statement.rank);
  std::string key = failure.key;
  Instance instance = instances_.take(key).value_or(Instance{});
  if (statement.role == Role::forgets) return Taken::yes;
  const Taken taken = place(std::move(failure), instance);
  instances_.put(std::move(key), std::move(instance));
  return taken;
}

// A driver names its device by its PCI address, by its RDMA name, or by both.
std::string FailureJoiner::key_of(const Statement& statement, Speaker speaker, const LogEntry& entry) {
  std::string instance = printable(statement.instance, kLongestName);
  if (speaker != Speaker::driver) {
    const std::string owner =
        std::to_string(statement.pid != 0 ? statement.pid : entry.pid) + printable(entry.workload);
    return printable(statement.program, kLongestName) + '\n' + instance + '\n' + (speaker == Speaker::job ? owner : "");
  }
  std::string name = printable(statement.device, kLongestName);
  if (name.empty()) {
    const Instance* known = instances_.find(instance);
    return known != nullptr && !known->device.empty() ? known->device : instance;
  }
  if (name == instance) return name;
  for (Failure& failure : failures_) {
    if (failure.key == instance) failure.key = failure.event.device = name;
  }
  if (const auto known = instances_.take(instance); known && known->has_failed) instances_.put(name, *known);
  instances_.put(std::move(instance), {.device = name});
  return name;
}

FailureJoiner::Taken FailureJoiner::place(Failure failure, Instance& instance) {
  const Event& event = failure.event;
  switch (failure.role) {
    case Role::opened:
      if (!event.destination.empty()) instance.peer = event.destination.text();
      if (!event.device.empty()) instance.device = event.device;
      instance.opened = failure.timed ? std::optional(event.time) : std::nullopt;
      return Taken::yes;
    case Role::sequel:
      return join(failure) || instance.has_failed ? Taken::yes : Taken::no;
    case Role::repeats: {
      const auto last = std::find_if(failures_.rbegin(), failures_.rend(),
                                     [&](const Failure& earlier) { return earlier.site == failure.site; });
      if (last == failures_.rend()) return Taken::yes;
      Failure more = *last;
      more.sign.count = failure.sign.count;
      more.sent = false;
      add_note(more.note, failure.note);
      failures_.push_back(std::move(more));
      return Taken::yes;
    }
    case Role::doubt:
      instance.is_down = true;
      return Taken::yes;
    case Role::effect:
      if (!instance.is_down || (failure.sign.sign == Sign::fell_back && join(failure))) return Taken::yes;
      break;
    case Role::found_device:
      std::erase_if(failures_, [&](const Failure& earlier) {
        return earlier.key == failure.key && earlier.sign.call == VerbsCall::open_device && !earlier.sent;
      });
      break;
    case Role::closing:
    case Role::echo:
      if (join(failure)) return Taken::yes;
      break;
    default:
      if (failure.sign.sign == Sign::connection_closed) return close_connection(std::move(failure), instance);
      if (failure.sign.sign == Sign::device_removed && !is_new_removal(event)) return Taken::yes;
  }
  begin(std::move(failure), instance);
  return Taken::yes;
}

// An idle connection is closed in the same words, and so is one that is unmounted. Only short lives in a row count.
FailureJoiner::Taken FailureJoiner::close_connection(Failure failure, Instance& instance) {
  const auto opened = std::exchange(instance.opened, std::nullopt);
  auto earlier = std::exchange(instance.closed_early, std::nullopt);
  if (!opened) return Taken::as_hint;
  const Nanos life = failure.event.time - *opened;
  if (life < 0 || life > kShortLife) return Taken::yes;
  failure.note = "it had been open for " + format_duration(life);
  const bool in_a_row = earlier && std::abs(*opened - earlier->event.time) <= kShortLife;
  if (in_a_row && !earlier->sent) begin(std::move(*earlier), instance);
  if (in_a_row) begin(failure, instance);
  failure.sent = in_a_row;
  instance.closed_early = std::move(failure);
  return Taken::yes;
}

bool FailureJoiner::join(const Failure& later) {
  const auto belongs_to = [&](const Failure& earlier) {
    const Sign sign = earlier.sign.sign;
    if (later.role == Role::sequel || later.sign.sign == Sign::fell_back) return !is_recovery(sign);
    if (later.role == Role::closing) return is_attempt(sign) && !earlier.closed;
    if (is_flush(later.sign)) return breaks_connection(sign);
    return sign == later.sign.sign || sign == Sign::firmware_failed;
  };
  const auto found = std::find_if(failures_.rbegin(), failures_.rend(), [&](const Failure& earlier) {
    return earlier.key == later.key && earlier.sign.sign != Sign::has_address;
  });
  if (found == failures_.rend() || !belongs_to(*found)) return false;
  Failure& failure = *found;
  if (later.role == Role::closing) {
    failure.closed = true;
    if (failure.sign.status == 0 && failure.sign.sign != Sign::attempt_failed) failure.sign.status = later.sign.status;
  }
  // A flush may come from any of a process's connections, so it names the peer only of a QP's own event.
  const bool of_qp = failure.sign.sign == Sign::async_event && failure.sign.status <= number(AsyncEvent::qp_access_err);
  if (is_flush(later.sign) && !of_qp) return true;
  fill(failure.event.destination, later.event.destination);
  fill(failure.event.device, later.event.device);
  if (later.role != Role::closing) add_note(failure.note, later.note);
  return true;
}

// Ranks that write at once tear each other's lines, which leaves a call's name without its errno.
bool FailureJoiner::is_torn_from(const Failure& part, const Failure& whole) {
  return part.sign.call != VerbsCall::unknown && part.sign.call == whole.sign.call && part.sign.status == 0 &&
         whole.sign.status != 0 && part.event.pid == 0 && part.event.device.empty() && part.note.empty();
}

void FailureJoiner::begin(Failure failure, Instance& instance) {
  const Sign sign = failure.sign.sign;
  if (std::ranges::any_of(failures_, [&](const Failure& whole) { return is_torn_from(failure, whole); })) return;
  std::erase_if(failures_, [&](const Failure& part) { return !part.sent && is_torn_from(part, failure); });
  fill(failure.event.destination, instance.peer);
  fill(failure.event.device, instance.device);
  failure.closed = failure.role == Role::closing;
  if (sign != Sign::has_address) instance.is_down = !is_recovery(sign);
  instance.has_failed = instance.has_failed || instance.is_down;
  if (failure.speaker == Speaker::consumer) adopt_causes(failure);
  if (sign == Sign::attempt_unclear) compare_pace(failure);
  // The driver prints its health report, and then whether the firmware asks for a reset.
  std::erase_if(failures_, [&](const Failure& report) {
    const bool is_fatal = sign == Sign::firmware_failed && report.sign.sign == Sign::firmware_reported &&
                          report.key == failure.key && !report.sent;
    if (is_fatal) failure.quote = report.quote;
    if (is_fatal) add_note(failure.note, report.note);
    return is_fatal;
  });
  // Another thread may print its flush before the error that caused it.
  if (breaks_connection(sign)) {
    std::erase_if(failures_, [&](const Failure& f) { return f.key == failure.key && is_flush(f.sign) && !f.sent; });
  }
  failures_.push_back(std::move(failure));
}

// The driver's line names the device and the cause of what the consumer reports next.
void FailureJoiner::adopt_causes(Failure& failure) {
  LoggedSign& own = failure.sign;
  std::erase_if(failures_, [&](const Failure& cause) {
    const Sign said = cause.sign.sign;
    const bool is_cause =
        cause.speaker == Speaker::driver &&
        (said == Sign::completion_failed || said == Sign::resources_lacking || said == Sign::command_refused);
    if (!is_cause || cause.sent || std::abs(failure.event.time - cause.event.time) > kSameCall) return false;
    const bool same_completion = cause.sign.sign == own.sign && cause.sign.status == own.status;
    const bool lacked = own.sign == Sign::attempt_lacked_resources || own.sign == Sign::attempt_refused_by_firmware;
    if (cause.sign.sign == Sign::completion_failed ? !same_completion : !lacked) return false;
    if (cause.sign.sign == Sign::command_refused) {
      own.sign = Sign::attempt_refused_by_firmware;
      failure.quote = cause.quote;
      failure.advice = {};
    }
    failure.event.device = cause.event.device;
    add_note(failure.note, cause.note);
    return true;
  });
}

// An instance makes one attempt at a time, so the gap between two failures bounds the second one's length.
void FailureJoiner::compare_pace(Failure& failure) {
  if (!failure.timed || !failure.is_timed_by_gap) return;
  for (Failure& earlier : failures_) {
    const bool alike = earlier.sign.sign == Sign::attempt_unclear || earlier.sign.sign == Sign::attempt_failed_at_once;
    if (alike && earlier.key == failure.key && std::abs(failure.event.time - earlier.event.time) < kShortestSilence) {
      earlier.sign.sign = failure.sign.sign = Sign::attempt_failed_at_once;
    }
  }
}

// Each connection on the device prints a line, and some consumers leave out the device's name.
bool FailureJoiner::is_new_removal(const Event& removal) {
  for (Failure& earlier : failures_) {
    if (earlier.sign.sign != Sign::device_removed) continue;
    fill(earlier.event.device, removal.device);
    if (removal.device.empty() || earlier.event.device == removal.device) return false;
  }
  return true;
}

bool FailureJoiner::reached_device_limit(std::uint32_t pid, std::string_view line) {
  const auto failure = std::find_if(failures_.rbegin(), failures_.rend(),
                                    [&](const Failure& held) { return held.event.pid == pid && !held.sent; });
  if (failure == failures_.rend()) return false;
  failure->sign.sign = Sign::device_limit_reached;
  add_note(failure->note, "the driver says: " + printable(line, kLongestNote));
  return true;
}

void FailureJoiner::send(Failure& failure, Output& out) {
  if (std::exchange(failure.sent, true)) return;
  Event event = failure.event;
  if (failure.sign.sign == Sign::device_removed) {
    event.payload = LoggedRemoval{std::exchange(event.process, {})};
    event.workload = {};
  } else {
    LoggedSign sign = failure.sign;
    sign.words = TextId::unshared(SignWords{failure.quote, failure.note, failure.advice}.joined());
    event.payload = sign;
  }
  out.event(event, failure.tag);
}

void FailureJoiner::release(Nanos now, Output& out) {
  while (!failures_.empty() &&
         (failures_.size() >= kMaxHeld || std::abs(now - failures_.front().event.time) > kSameOccasion)) {
    send(failures_.front(), out);
    failures_.erase(failures_.begin());
  }
}

void FailureJoiner::flush(Output& out) {
  for (Failure& failure : failures_) send(failure, out);
}

}  // namespace cmwatch::dialect
