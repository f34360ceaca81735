// The RDMA core: infiniband/core/cm.c.
#include "probes/dialects/dialects.h"
#include "probes/dialects/words.h"

namespace cmwatch::dialect {
namespace {

// Spaces are ignored, so that a line reads the same wherever a terminal or a mail program broke it.
Parsed parse(std::string_view message) {
  std::array<char, 128> buffer{};
  auto text = after(message, "cm_destroy_id_wait_timeout:").substr(0, buffer.size());
  std::size_t size = 0;
  for (const char c : text) {
    buffer[size] = c;
    size += c != ' ' ? 1 : 0;
  }
  text = {buffer.data(), size};

  if (text.starts_with("cm_id=") && contains(text, "timedout")) {
    auto pointer = after(text, "=");
    if (pointer.starts_with("0x")) pointer.remove_prefix(2);
    // The first wording gives only the current state, which is always idle.
    const auto states = after(text, "state");
    return Statement{.role = Role::destroy_timeout,
                     .status = contains(states, "->") ? leading_number(states).value_or(-1) : -1,
                     .object = leading_number<std::uint64_t>(pointer, 16).value_or(0)};
  }
  const auto lines = leading_number(text).value_or(0);
  if (lines <= 0 || !contains(text, "callbackssuppressed")) return std::nullopt;
  return Statement{.role = Role::destroy_timeouts_suppressed, .count = lines};
}

}  // namespace

const Dialect kCore{.speaker = Speaker::driver,
                    .parse = parse,
                    .keywords = "cm_destroy_id_wait_timeout",
                    .opening = "cm_destroy_id_wait_timeout:"};

}  // namespace cmwatch::dialect
