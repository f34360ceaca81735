// For programs that hold several named scenarios: PROGRAM SCENARIO ADDRESS PORT. A failed check exits with 1.
#pragma once

#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <string>

#define CHECK(condition) ((condition) ? void() : scenario::fail(__LINE__, #condition))

namespace scenario {

struct Target {
  std::string address;
  std::uint16_t port;
};

[[noreturn]] inline void fail(int line, const char* condition) {
  std::fprintf(stderr, "line %d: not true: %s (errno %d)\n", line, condition, errno);
  std::_Exit(1);
}

inline void say(const std::string& line) {
  std::puts(line.c_str());
  std::fflush(stdout);
}

inline int run(int argc, char** argv, const std::map<std::string, void (*)(const Target&)>& scenarios) {
  CHECK(argc == 4 && scenarios.contains(argv[1]));
  scenarios.at(argv[1])({argv[2], static_cast<std::uint16_t>(std::stoi(argv[3]))});
  say("done");
  return 0;
}

}  // namespace scenario
