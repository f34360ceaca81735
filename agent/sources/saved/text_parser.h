// Reads a file of text block by block, and tells its lines apart: a log's, a trace's, a record's, or prose.
#pragma once

#include "agent/sources/logs/log_records.h"
#include "agent/sources/logs/saved_log.h"
#include "agent/sources/saved/ftrace_text.h"
#include "agent/sources/saved/line_reader.h"

namespace cmwatch {

class TextParser {
 public:
  TextParser(std::unique_ptr<ByteReader> bytes, ReadLog& log, SavedLog::Sink sink);

  // False at the end. Throws InputError there, if the file was not text.
  bool read_block();

 private:
  const std::string& name() const { return reader_.file().name(); }
  bool needs_every_line() const;
  void skip_to_keyword(std::string_view& text);
  std::size_t find_keyword(std::string_view text, dialect::Keywords wanted);
  void parse_line(std::string_view raw);
  bool parse_trace_line(std::string_view text);
  void add_fact(std::string_view object);
  void add_log_line(const LogLine& line, unsigned quote_depth);
  void emit(const std::string& host, const Event& event, int quote_depth);
  void finish();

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

}  // namespace cmwatch
