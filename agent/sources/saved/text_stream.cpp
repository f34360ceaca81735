#include "agent/sources/saved/text_stream.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <numeric>
#include <set>

#include "agent/sources/logs/line_cleaner.h"
#include "agent/sources/logs/log_records.h"
#include "agent/sources/logs/saved_log.h"
#include "agent/sources/saved/ftrace_text.h"
#include "agent/sources/saved/line_reader.h"
#include "agent/sources/saved/text_scan.h"
#include "probes/events/text.h"
#include "probes/events/time_text.h"

namespace cmwatch {
namespace {

// A file with fewer events is read at once, and gives up its descriptor and its buffers. So thousands can be merged.
constexpr std::size_t kEventsAhead = 1024;
// So far every line is parsed, to learn the format. What went through a mail program is seldom longer.
constexpr std::uint64_t kCloselyRead = std::uint64_t{256} * 1024;

std::size_t start_of_line(std::string_view text, std::size_t place) {
  const auto* newline = static_cast<const char*>(::memrchr(text.data(), '\n', place));
  return newline != nullptr ? static_cast<std::size_t>(newline - text.data()) + 1 : 0;
}

std::string_view without_return(std::string_view line) { return line.substr(0, line.size() - line.ends_with('\r')); }

// A terminal breaks lines at exactly its width. A mail program breaks them a word or less before.
std::size_t width_of_terminal(std::string_view text) {
  std::array<int, 161> lines_by_width{};
  while (!text.empty()) {
    const std::size_t width = without_return(take_until(text, '\n')).size();
    if (width >= lines_by_width.size()) return 0;
    ++lines_by_width[width];
  }
  std::size_t widest = lines_by_width.size() - 1;
  while (widest > 0 && lines_by_width[widest] == 0) --widest;
  if (widest != 80 && widest != 120 && widest != 132 && widest != 160) return 0;
  const int nearly = std::accumulate(&lines_by_width[widest - 4], &lines_by_width[widest], 0);
  return lines_by_width[widest] > nearly ? widest : 0;
}

// Text in any 8-bit encoding has few control characters.
bool looks_binary(std::string_view text) {
  text = text.substr(0, 4096);
  const auto is_control = [](char c) { return (c >= 0 && c < '\a') || (c > '\r' && c < '\x1b'); };
  return static_cast<std::size_t>(std::ranges::count_if(text, is_control)) > text.size() / 32;
}

// Reads a file block by block, and tells its lines apart: a log's, a trace's, a record's, or prose.
class TextParser {
 public:
  TextParser(std::unique_ptr<ByteReader> bytes, ReadLog& log, SavedLog::Sink sink)
      : log_(log),
        sink_(std::move(sink)),
        reader_(std::move(bytes), log),
        lines_(reader_.file().modified()),
        records_(
            reader_.file().modified(), [this](const LogLine& line) { add_log_line(line, 0); },
            [this](std::string_view object) { add_fact(object); }),
        saved_log_(name(), log,
                   [this](const std::string& host, const Event& event, int depth) { emit(host, event, depth); }) {}

  // False at the end. Throws InputError there, if the file was not text.
  bool read_block() {
    std::string_view text = reader_.next_lines();
    if (text.empty()) {
      finish();
      return false;
    }
    const std::size_t size = text.size();
    if (bytes_ == 0) {
      terminal_width_ = width_of_terminal(text);
      is_binary_ = looks_binary(text);
    }
    while (!text.empty()) {
      if (!needs_every_line()) skip_to_keyword(text);
      position_ = bytes_ + size - text.size();
      parse_line(take_until(text, '\n'));
    }
    saved_log_.catch_up();
    bytes_ += size;
    return true;
  }

 private:
  const std::string& name() const { return reader_.file().name(); }

  bool needs_every_line() const {
    return bytes_ < kCloselyRead || is_trace_ || has_facts_ || lines_.needs_every_line() ||
           records_.needs_every_line() || saved_log_.reader().in_stack();
  }

  // Stops at the block's last line in any case, which keeps the log's clock moving.
  void skip_to_keyword(std::string_view& text) {
    // A line with a keyword may be wrapped, unless the next begins as it did.
    const std::string before = std::exchange(keyword_line_start_, {});
    if (!before.empty() && (!text.starts_with(before) || before.front() == '>')) return;
    if (saved_log_.is_joining()) return;
    const dialect::Keywords wanted = saved_log_.reader().wanted();
    const std::size_t keyword = find_keyword(text, wanted);
    if (const std::size_t start = start_of_line(text, std::min(keyword, text.size() - 1)); start > 0) {
      // The line that was waiting may open a stack, or make more keywords wanted.
      saved_log_.interrupt();
      if (needs_every_line()) return;
      if (saved_log_.reader().wanted() != wanted) return skip_to_keyword(text);
      text.remove_prefix(start);
    }
    if (keyword != std::string_view::npos) keyword_line_start_ = text.substr(0, 2);
  }

  // Colours or a mail program's characters may stand inside a keyword.
  std::size_t find_keyword(std::string_view text, dialect::Keywords wanted) {
    constexpr auto kNone = std::string_view::npos;
    const auto& dialects = saved_log_.reader().dialects();
    const std::size_t as_written = dialects.find_wanted_line(text, wanted);
    const auto before = text.substr(0, as_written == kNone ? kNone : start_of_line(text, as_written));
    for (std::size_t at = 0, unusual = 0; (unusual = find_unusual(before.substr(at))) != kNone;) {
      const std::size_t start = start_of_line(before, at + unusual);
      at = before.find('\n', at + unusual) + 1;
      const auto line = clean_line(before.substr(start, at - 1 - start), scratch_).text;
      if (dialects.find_wanted_line(line, wanted) != kNone) return start;
    }
    return as_written;
  }

  void parse_line(std::string_view raw) {
    const bool fills_line = terminal_width_ != 0 && without_return(raw).size() == terminal_width_;
    was_cut_ = std::exchange(ends_in_word_, fills_line && raw[terminal_width_ - 1] != ' ') && !raw.starts_with(' ');
    const auto [text, quote_depth] = clean_line(raw, scratch_);
    has_text_ = has_text_ || !(trim(raw).empty() || text == "-- No entries --");
    // clush and pdsh put a host's name before each line.
    if (const auto brace = text.substr(0, 512).find("{\""); brace != std::string_view::npos &&
                                                            brace == text.find('{') && contains(text, kFactsMark) &&
                                                            std::ranges::count(trim(text.substr(0, brace)), ' ') == 0) {
      return add_fact(text.substr(brace));
    }
    if (records_.parse(text) || text.empty()) return;
    if (is_trace_ && parse_trace_line(text)) return;
    const LogLine line = lines_.parse(text);
    if (line.stamp.clock == Clock::none && !is_trace_ && parse_trace_line(text)) return;
    add_log_line(line, quote_depth);
  }

  void add_fact(std::string_view object) {
    has_facts_ = has_events_ = true;
    log_.on_fact(object, name());
  }

  bool parse_trace_line(std::string_view text) {
    const bool understood = trace_.parse(text, [this](const Event& event) {
      if (event.is<Coverage>() && !is_calendar_time(event.time)) log_.notes.add(std::string(kBootTimeCaveat));
      emit({}, event, -1);
    });
    is_trace_ = is_trace_ || understood;
    return understood;
  }

  void add_log_line(const LogLine& line, unsigned quote_depth) {
    is_log_ = is_log_ || line.has_prefix || line.message.starts_with("Linux version ");
    saved_log_.add(line, quote_depth, was_cut_, position_);
  }

  void emit(const std::string& host, const Event& event, int quote_depth) {
    has_events_ = has_events_ || !(event.is<Coverage>() || (is_trace_ && event.is<Tick>()));
    sink_(host, event, quote_depth);
  }

  void finish() {
    records_.flush();
    trace_.finish([this](const Event& event) { emit({}, event, -1); });
    saved_log_.finish(bytes_);
    const auto& tally = saved_log_.reader().tally();
    const bool blank = !has_text_ && !reader_.skipped_any();
    const bool mentions_rdma = has_events_ || saved_log_.has_unread_lines();
    const bool of_jobs = tally.of_jobs || (!blank && !saved_log_.is_of_host());
    if (is_binary_ && !is_log_ && !is_trace_ && !mentions_rdma) {
      throw InputError(name() +
                       ": unknown format; expected a directory with CTF traces, a kernel log (dmesg, /dev/kmsg, syslog "
                       "or journalctl), " +
                       "a job's output, or the text of ftrace or trace-cmd");
    }
    log_.inputs.push_back({printable(name(), 1024), has_facts_                    ? "facts"
                                                    : is_trace_                   ? "ftrace"
                                                    : of_jobs && !tally.of_kernel ? "job-log"
                                                                                  : "kernel-log"});
    if (const auto damaged = records_.damaged_records(); damaged > 0) {
      log_.warnings.add(fmt::format("{}: skipped {} of broken JSON", name(), counted(damaged, "record")));
    }
    if (blank) {
      log_.warnings.add(name() + " is empty");
    } else if (!mentions_rdma) {
      log_.notes.add(name() + " has nothing about RDMA.");
    }
  }

  ReadLog& log_;
  SavedLog::Sink sink_;
  LineReader reader_;
  LogLineParser lines_;
  LogRecordParser records_;
  SavedLog saved_log_;
  FtraceParser trace_;
  std::string scratch_;
  std::string keyword_line_start_;  // of the line before, if it had a keyword
  std::uint64_t bytes_ = 0;         // before the block in hand
  std::uint64_t position_ = 0;      // of the line in hand
  std::size_t terminal_width_ = 0;  // 0: no terminal broke its lines
  bool ends_in_word_ = false;       // the line before, at that width
  bool was_cut_ = false;
  bool has_text_ = false;
  bool has_events_ = false;
  bool is_log_ = false;
  bool is_binary_ = false;
  bool is_trace_ = false;
  bool has_facts_ = false;
};

class TextStream final : public EventStream {
 public:
  TextStream(std::unique_ptr<ByteReader> bytes, std::string default_host, std::uint32_t input_number, ReadLog& log)
      : default_host_(std::move(default_host)),
        input_number_(input_number),
        parser_(std::make_unique<TextParser>(
            std::move(bytes), log,
            [this](const std::string& host, const Event& event, int depth) { queue(host, event, depth); })) {}

  SavedEvent next() override {
    if (position_ == ready_.size()) {
      for (const Ready& done : ready_) {
        if (const auto* sign = done.event.as<LoggedSign>()) sign->words.forget_if_unshared();
      }
      ready_.clear();
      position_ = 0;
      while (parser_ && ready_.size() < (started_ ? 1 : kEventsAhead)) {
        if (!parser_->read_block()) parser_.reset();
      }
      started_ = true;
      if (ready_.empty()) return {};
    }
    const Ready& ready = ready_[position_++];
    return {*ready.host, &ready.event, ready.event.time, ready.copy};
  }

 private:
  struct Ready {
    const std::string* host;
    Event event;
    std::uint64_t copy;
  };

  void queue(const std::string& host, const Event& event, int quote_depth) {
    const std::uint64_t copy = std::uint64_t{input_number_} << 32 | static_cast<std::uint32_t>(quote_depth + 1);
    ready_.push_back({host.empty() ? &default_host_ : &*hosts_.insert(host).first, event, quote_depth < 0 ? 0 : copy});
  }

  std::string default_host_;
  std::uint32_t input_number_;
  std::set<std::string> hosts_;  // they outlive the parser
  std::vector<Ready> ready_;
  std::size_t position_ = 0;
  bool started_ = false;
  std::unique_ptr<TextParser> parser_;
};

}  // namespace

std::unique_ptr<EventStream> open_text(std::unique_ptr<ByteReader> bytes, std::string default_host,
                                       std::uint32_t input_number, ReadLog& log) {
  return std::make_unique<TextStream>(std::move(bytes), std::move(default_host), input_number, log);
}

}  // namespace cmwatch
