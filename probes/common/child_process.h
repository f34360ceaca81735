// A program started from an argument list, never through a shell.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "probes/common/result.h"

namespace cmwatch {

struct SpawnOptions {
  int input = -1;  // standard input; -1 inherits ours
  int output = -1;
  int errors = -1;
  bool quiet = false;      // discard its output
  bool own_group = false;  // out of reach of the terminal's signals; stop() ends the whole group
};

class ChildProcess {
 public:
  // Looks the program up on PATH, and starts it with no signal blocked.
  static Result<ChildProcess> spawn(const std::vector<std::string>& arguments, const SpawnOptions& options = {});
  ChildProcess(ChildProcess&& other) noexcept;
  ChildProcess& operator=(ChildProcess&&) = delete;
  ~ChildProcess();

  pid_t pid() const { return pid_; }
  // The wait status, or nothing if it still runs after `timeout_ns`.
  std::optional<int> wait(std::int64_t timeout_ns);
  // SIGTERM, then SIGKILL after `grace_ns`.
  void stop(std::int64_t grace_ns);

 private:
  ChildProcess(pid_t pid, bool own_group) : pid_(pid), own_group_(own_group) {}

  pid_t pid_;
  bool own_group_;
  std::optional<int> status_;
};

// What the program prints. Fails, with the start of its standard error, unless it ends well within `timeout_ns`.
Result<std::string> output_of(const std::vector<std::string>& arguments, std::int64_t timeout_ns);
// What a child has written to a file in memory, up to `limit` bytes.
std::string written_to(int file, std::size_t limit);

// For exec: pointers into `arguments`, with a null at the end.
std::vector<char*> argument_pointers(const std::vector<std::string>& arguments);

}  // namespace cmwatch
