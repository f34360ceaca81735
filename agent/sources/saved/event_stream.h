// What every reader of saved input offers, and where it says what it could not read.
#pragma once

#include <functional>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "probes/events/event.h"

namespace cmwatch {

// The input as a whole is unreadable or of no known format.
struct InputError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// It is past a limit, which ends the run even if the file was only found in a directory.
struct InputRefused : InputError {
  using InputError::InputError;
};

struct SavedEvent {
  std::string_view host{};
  const Event* event = nullptr;  // null at the end
  Nanos due = 0;                 // its place among the events of other streams
  // Equal lines from different copies (two files, or a mail and its quotation) are one line. 0: never a copy.
  std::uint64_t copy = 0;
};

class EventStream {
 public:
  virtual ~EventStream() = default;
  // The result is valid until the next call.
  virtual SavedEvent next() = 0;
};

// Each distinct remark once, in order, and only so many.
class Remarks {
 public:
  void add(std::string text);
  void reword(const std::function<std::string(const std::string&)>& better);
  std::vector<std::string> list() const;

 private:
  std::vector<std::string> kept_;
  std::uint64_t left_out_ = 0;
};

// Lines that look like RDMA errors and were not understood: how many, and a few that differ.
class UnreadLines {
 public:
  void add(std::string_view line);
  void add(const UnreadLines& others);
  std::uint64_t count() const { return count_; }
  const std::vector<std::string>& examples() const { return examples_; }

 private:
  std::uint64_t count_ = 0;
  std::vector<std::string> examples_;
};

struct ReadLog {
  struct Input {
    std::string path;
    std::string format;
  };

  std::vector<Input> inputs;
  Remarks warnings;  // something was skipped
  Remarks notes;     // how to read the figures
  UnreadLines unread;
  std::uint64_t bytes_given = 0;  // read from what the user named, as opposed to unpacked from it
  std::uint64_t bytes_unpacked = 0;
  std::uint64_t bytes_in_all = 0;
  std::uint64_t bytes_read = 0;
  std::function<void()> on_progress;
  // A line of stored facts, and the name of its file.
  std::function<void(std::string_view, const std::string&)> on_fact;

  void advance(std::uint64_t bytes) {
    bytes_read += bytes;
    if (on_progress) on_progress();
  }
};

}  // namespace cmwatch
