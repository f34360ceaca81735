#include "agent/sources/logs/log_line.h"

#include <algorithm>
#include <array>
#include <tuple>

#include "probes/events/text.h"

namespace cmwatch {
namespace {

constexpr std::size_t kLongestPrefix = 400;

std::string_view take_word(std::string_view& text) {
  const auto word = take_until(text, ' ');
  text = trim(text);
  return word;
}

// Of two stamps on a line, a date beats the time since boot, and otherwise the first stands.
void set_stamp(LogLine& line, Stamp stamp) {
  if (line.stamp.clock <= Clock::boot && stamp.clock > line.stamp.clock) line.stamp = stamp;
  line.has_prefix = true;
}

// What a process writes to /dev/kmsg never has the kernel's facility, 0.
void set_priority(LogLine& line, std::string_view priority) {
  if (leading_number(priority).value_or(0) >= kPrioritiesPerFacility) line.from_kernel = false;
}

// "<3>", RFC 5424's "<3>1 ", or "kern  :err   : ".
bool take_level(LogLine& line) {
  const auto text = line.message;
  if (text.starts_with('<') && is_digits(until_any(text.substr(1, 4), ">"))) {
    set_priority(line, text.substr(1));
    line.message = after(text, ">");
    if (line.message.starts_with("1 ")) line.message.remove_prefix(2);
    return true;
  }
  constexpr std::array<std::string_view, 12> kFacilities{"kern", "user", "mail", "daemon", "auth",     "syslog",
                                                         "lpr",  "news", "uucp", "cron",   "authpriv", "ftp"};
  auto rest = text;
  const auto facility = trim(take_until(rest, ':'));
  if (facility.size() > 8 || std::find(kFacilities.begin(), kFacilities.end(), facility) == kFacilities.end())
    return false;
  if (take_until(rest, ':').size() > 8) return false;
  line.from_kernel = line.from_kernel && facility == "kern";
  line.message = rest;
  return true;
}

// "3,405,35834548,-;"
bool take_kmsg_header(LogLine& line) {
  auto rest = line.message;
  if (rest.empty() || !is_digits(rest.substr(0, 1))) return false;
  auto header = take_until(rest, ';');
  if (header.size() == line.message.size()) return false;
  const auto priority = take_until(header, ',');
  const auto sequence = take_until(header, ',');
  if (!is_digits(priority) || !is_digits(sequence)) return false;
  const auto microseconds = leading_number<Nanos>(header).value_or(-1);
  if (microseconds < 0 || microseconds > kLatestTime / 1000) return false;
  set_stamp(line, {microseconds * 1000, Clock::boot});
  set_priority(line, priority);
  line.message = rest;
  return true;
}

bool is_kernel_tag(std::string_view word) {
  return word == "kernel:" || word == "kernel" || word == "vmunix:" || word.starts_with("kernel[") ||
         word.starts_with("dmesg[");
}

// NCCL's "HOST:PID:TID" and UCX's "[HOST:PID:THREAD]", which their dialects read.
bool starts_with_process(std::string_view text) {
  const bool in_brackets = text.starts_with('[');
  const auto host = take_until(text, ':');
  if (host.empty() || is_digits(host) || contains(host, " ") || !is_digits(trim(take_until(text, ':')))) return false;
  return in_brackets ? contains(text.substr(0, 16), "]") : is_digits(until_any(text, " :")) && contains(text, " ");
}

// PyTorch's "[E102 03:10:01.123456 FILE:LINE] ", whose month and day cannot be told apart.
bool starts_with_level(std::string_view text) {
  return text.size() > 8 && text[0] == '[' && contains("EWI", text.substr(1, 1)) && is_digits(text.substr(2, 3));
}

bool is_source_file(std::string_view name) {
  constexpr std::array<std::string_view, 12> kSuffixes{".c", ".cc",  ".cpp", ".cxx", ".cu", ".cuh",
                                                       ".h", ".hpp", ".go",  ".py",  ".rs", ".java"};
  return std::ranges::any_of(kSuffixes, [&](std::string_view suffix) { return name.ends_with(suffix); });
}

bool could_be_host(std::string_view word) {
  return word.find_first_of(kDigits) != word.npos &&
         word.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789.-") == word.npos;
}

bool is_rank(std::string_view text) { return text.size() <= 6 && is_digits(text); }

bool strip_wrapper(LogLine& line, std::size_t length, std::string_view rank, bool is_global = true) {
  line.message.remove_prefix(length);
  if (!rank.empty()) std::tie(line.rank, line.rank_is_global) = std::pair(rank, is_global);
  line.has_prefix = true;
  return true;
}

// "[1,3]<stdout>:", "[prterun-node7-4711@1,3]<stderr>:" or "[1,3][node7:4711]<stdout>:"
bool take_mpirun_tag(LogLine& line, std::string_view inside, std::string_view rest) {
  std::string_view host;
  if (rest.starts_with('[')) {
    host = until_any(rest.substr(1), ":]");
    rest = after(rest, "]");
  }
  const auto rank = inside.substr(inside.rfind(',') + 1);
  if (!rest.starts_with("<std") || !is_rank(rank) || !contains(rest.substr(0, 12), ">:")) return false;
  if (!host.empty()) line.host = host;
  return strip_wrapper(line, static_cast<std::size_t>(rest.data() - line.message.data()) + rest.find(">:") + 2, rank);
}

bool take_bracketed_wrapper(LogLine& line) {
  const auto end = line.message.substr(0, kLongestPrefix).find(']');
  if (end == std::string_view::npos) return false;
  const auto inside = line.message.substr(1, end - 1);
  const auto rest = line.message.substr(end + 1);
  // kubectl logs --prefix: "[pod/NAME/CONTAINER] "
  if (inside.starts_with("pod/")) {
    line.host = line.pod = until_any(inside.substr(4), "/");
    return strip_wrapper(line, end + 1, {});
  }
  // MPICH's -prepend-rank: "[3] "
  if (is_rank(inside) && line.stamp.clock == Clock::none) return strip_wrapper(line, end + 1, inside);
  // torchrun's "[default3]:" and PyTorch's "[rank3]:"
  if (rest.starts_with(':')) {
    const auto name = inside.substr(0, inside.find_last_not_of(kDigits) + 1);
    const auto rank = inside.substr(name.size());
    return is_rank(rank) && !name.empty() && name.find_first_of(" :.") == name.npos &&
           strip_wrapper(line, end + 2, rank, name == "rank");
  }
  return !rest.starts_with(' ') && take_mpirun_tag(line, inside, rest);
}

}  // namespace

bool take_wrapper(LogLine& line) {
  const auto text = line.message;
  if (text.starts_with('[')) return take_bracketed_wrapper(line);
  if (line.stamp.clock == Clock::boot) return false;
  // A container runtime's own file, after its time.
  if (line.stamp.clock == Clock::utc && (text.starts_with("stdout F ") || text.starts_with("stderr F "))) {
    return strip_wrapper(line, std::string_view("stdout F ").size(), {});
  }
  // srun -l: "3: ". One task may start several ranks.
  const auto rank = text.substr(0, text.find_first_not_of(kDigits));
  const auto rest = text.substr(rank.size());
  return is_rank(rank) && (rest.starts_with(": ") || rest == ":") && strip_wrapper(line, rank.size() + 1, rank, false);
}

// After a time: "[ZONE] [HOST] [kern.err] kernel: ", or another program's "HOST NAME[PID]: ".
bool LogLineParser::take_sender(LogLine& line) {
  auto rest = line.message;
  std::string_view host;
  for (int words = 0; words < 4 && !rest.empty(); ++words) {
    const auto word = take_word(rest);
    // RFC 5424 goes on with the pid and two more fields, each "-" if it is unknown.
    const auto second_space = rest.substr(0, 12).find(" - ");
    const bool has_fields = second_space != rest.npos && (rest[0] == '-' || is_digits(rest.substr(0, second_space)));
    const bool is_rfc5424 =
        word == "kernel" ? rest.starts_with("- ") : words == 1 && has_fields && line.stamp.clock == Clock::utc;
    if (!is_rfc5424 && !word.ends_with(':')) {
      if (!word.starts_with("kern.") && !word.starts_with('<')) host = word;
      continue;
    }
    if (!is_kernel_tag(word)) {
      // Without a pid, "HOST NAME: " looks like the kernel's own "nvme nvme0: ".
      const bool is_syslog = word.ends_with("]:") || is_rfc5424 || word == "unknown:" || host == sender_host_;
      if (!is_syslog || host.empty() || words > 2 || line.stamp.clock == Clock::none) return false;
      line.from_kernel = false;
      line.pid = leading_number<std::uint32_t>(is_rfc5424 ? rest : after(word, "[")).value_or(0);
    }
    for (int field = 0; field < 3 && is_rfc5424; ++field) take_word(rest);
    if (!host.empty()) sender_host_ = line.host = host;
    line.message = rest;
    line.has_prefix = true;
    return true;
  }
  return false;
}

LogLine LogLineParser::parse(std::string_view line) {
  LogLine parsed = parse_prefixes(line);
  // pdsh and clush put "HOST: " first; grep puts "FILE:" and "NUMBER:"; cat -n puts a number.
  std::string_view host;
  auto rest = line;
  for (int labels = 0; labels < 2 && !parsed.has_prefix; ++labels) {
    const auto end = rest.find_first_of(": ");
    if (end == std::string_view::npos) break;
    const auto label = rest.substr(0, end);
    const bool is_word = rest[end] == ' ';
    if (rest.substr(end).starts_with(": ") && !is_digits(label)) host = label;
    rest = trim(rest.substr(end + 1));
    LogLine inner = parse_prefixes(rest);
    if (inner.host.empty()) inner.host = host;
    // "port 1: ", "HOST:PID:TID [0] ", "FILE.cpp:12: " and "FUNCTION:12: " name no rank.
    const bool is_place =
        is_source_file(label) || (label != host && contains(label, "_") && label.find_first_of("./") == label.npos);
    if (inner.has_prefix && !((is_word || is_place) && !inner.rank.empty())) parsed = inner;
    if (!parsed.has_prefix && labels == 0 && could_be_host(host)) parsed.label = host;
  }
  parsed.has_prefix = parsed.has_prefix || starts_with_process(line) || starts_with_level(line);
  if (parsed.stamp.clock != Clock::none) previous_ = parsed.stamp;
  return parsed;
}

LogLine LogLineParser::parse_prefixes(std::string_view text) {
  constexpr int kMaxPrefixes = 8;
  LogLine line{.message = text};
  bool has_sender = false;
  for (int prefixes = 0; prefixes < kMaxPrefixes; ++prefixes) {
    if (!take_wrapper(line) && !take_bracket(line) && !take_level(line) && !take_kmsg_header(line) &&
        !take_bare_time(line)) {
      if (has_sender || !(line.has_prefix || line.message.starts_with("kernel:")) || !take_sender(line)) break;
      has_sender = true;
    }
    line.message = trim(line.message);
  }
  return line;
}

bool LogLineParser::take_bare_time(LogLine& line) const {
  auto date = take_date(line.message, written_);
  if (!date) date = take_glog_date(line.message, written_);
  if (date) {
    set_stamp(line, *date);
    return true;
  }
  // journalctl -o short-unix
  auto rest = line.message;
  const Stamp stamp = stamp_from_count(take_seconds(rest).value_or(0));
  if (stamp.clock != Clock::utc || !rest.starts_with(' ') || !contains(rest.substr(0, 300), ": ")) return false;
  set_stamp(line, stamp);
  line.message = rest;
  return true;
}

bool LogLineParser::take_bracket(LogLine& line) {
  if (!line.message.starts_with('[')) return false;
  const auto end = line.message.substr(0, 64).find(']');
  if (end == std::string_view::npos) return false;
  auto inside = trim(line.message.substr(1, end - 1));
  const std::size_t length = inside.size();

  const bool is_count = !contains(inside, ":");
  if (const auto date = is_count ? std::nullopt : take_date(inside, written_)) {
    relative_ = relative_ || length == std::string_view("Dec25 02:32").size();
    set_stamp(line, *date);
  } else if (inside.starts_with('+') || (inside.starts_with('<') && contains(inside, "."))) {
    inside = trim(inside.substr(1));
    const auto distance = take_seconds(inside);
    if (!distance) return false;
    relative_ = true;
    set_stamp(line, {std::min(previous_.time + std::min(*distance, kLatestTime / 2), kLatestTime),
                     std::max(previous_.clock, Clock::boot)});
  } else if (inside.find_first_of(".,") != std::string_view::npos && is_count) {
    const auto seconds = take_seconds(inside);
    if (!seconds || !(inside.empty() || trim(inside).starts_with('<'))) return false;
    set_stamp(line, stamp_from_count(*seconds));
  } else if (contains(inside, " ") && inside.rfind(':') == inside.find(':') + 3 &&
             is_digits(after(inside, ":").substr(0, 2)) && is_digits(inside.substr(inside.rfind(':') + 1, 2))) {
    line.has_prefix = true;  // dmesg -T in another language: the line counts, without a time
  } else if (!(inside.starts_with('T') || inside.starts_with('C')) || !is_digits(inside.substr(1))) {
    return false;  // nor is it the kernel's caller id, "T182"
  }
  line.message.remove_prefix(end + 1);
  return true;
}

}  // namespace cmwatch
